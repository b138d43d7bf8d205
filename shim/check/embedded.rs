//! Fatbins and offload bundles that a library keeps as ordinary data, and hands to the driver itself.

use anyhow::Result;
use memchr::memmem;

use super::inventory::{ImageRole, Inventory};
use super::span::Span;
use super::{fatbin, hip};

/// How much is searched at once.
const WINDOW: u64 = 1 << 20;
/// Data that is made of signatures must not take for ever.
const MOST_FALSE_STARTS: u32 = 4096;

/// Reads one container, and returns its length.
type ReadOne = fn(Span, &mut Inventory) -> Result<u64>;

const FORMATS: [(&[u8], ReadOne); 3] = [
    (&fatbin::MAGIC, |span, inventory| fatbin::read_one(span, ImageRole::Code, inventory)),
    (hip::MAGIC, hip::read_one),
    (hip::COMPRESSED_MAGIC, hip::read_one),
];

/// Reads every whole container in `data`. Any data may hold a signature, as a reader of these formats does, so one
/// that no container follows is no error.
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
