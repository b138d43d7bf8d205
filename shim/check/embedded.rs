//! Fatbins and offload bundles that a library stores as ordinary data, and hands to the GPU's driver itself.

use anyhow::Result;
use memchr::memmem;

use super::inventory::{ImageRole, Inventory};
use super::span::Span;
use super::{fatbin, hip};

/// How many bytes are searched at once.
const WINDOW: u64 = 1 << 20;
/// How many signatures without a container are tolerated. The limit bounds the time for data that is full of
/// signatures.
const MOST_FALSE_STARTS: u32 = 4096;

/// Reads one container, and returns its length.
type ReadOne = fn(Span, &mut Inventory) -> Result<u64>;

const FORMATS: [(&[u8], ReadOne); 3] = [
    (&fatbin::MAGIC, |span, inventory| fatbin::read_one(span, ImageRole::Code, inventory)),
    (hip::MAGIC, hip::read_one),
    (hip::COMPRESSED_MAGIC, hip::read_one),
];

/// Reads every whole container in `data`. A signature that no container follows is not an error, since any program
/// that reads these formats has the signatures among its data.
pub fn read(mut data: Span, inventory: &mut Inventory) -> Result<()> {
    let mut false_starts = 0;
    while data.size > 0 {
        let window = data.head(WINDOW + hip::MAGIC.len() as u64)?;
        let found = FORMATS.iter().flat_map(|&(magic, read_one)| {
            memmem::find_iter(&window, magic).map(move |at| (at as u64, read_one))
        });
        let mut starts: Vec<_> = found.filter(|(at, _)| *at < WINDOW).collect();
        starts.sort_by_key(|(at, _)| *at);
        let mut end = 0;
        for (at, read_one) in starts {
            if at < end {
                continue;
            } else if read_one(data.after(at), &mut Inventory::default()).is_ok() {
                end = at + read_one(data.after(at), inventory)?;
            } else {
                false_starts += 1;
                anyhow::ensure!(
                    false_starts <= MOST_FALSE_STARTS,
                    "it has over {MOST_FALSE_STARTS} damaged containers"
                );
            }
        }
        data = data.after(end.max(WINDOW));
    }
    Ok(())
}
