//! What a task's attempts have written to one stream, so that a retry shows nothing twice.

use std::hash::{DefaultHasher, Hasher};

/// Old output is remembered as one digest for each block of this size. At least the last `RECENT` bytes are kept whole.
const BLOCK: usize = 4096;
const RECENT: usize = 32 * BLOCK;
/// This many digests cover 1 GiB of output, and use 2 MiB. A task that has written more is not retried.
const MOST_BLOCKS: usize = 1 << 18;

#[derive(Default)]
pub struct ShownOutput {
    /// The digests of the oldest blocks that have been shown.
    digests: Vec<u64>,
    /// The bytes that have been shown after those blocks.
    recent: Vec<u8>,
    /// How many of the shown bytes the present attempt has repeated. `None` once the attempt writes something new.
    repeated: Option<usize>,
    /// The start of a block from the present attempt, which cannot be compared with its digest until it is complete.
    unchecked: Vec<u8>,
    /// An attempt's output has differed from an earlier attempt's, so the stream has parts of both.
    pub has_differed: bool,
}

impl ShownOutput {
    pub fn begin_attempt(&mut self) {
        (self.repeated, self.unchecked) = (Some(0), Vec::new());
    }

    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.digests.is_empty()
    }

    /// Whether all that has been shown is still remembered, so that a retry could leave it out.
    pub fn can_be_skipped(&self) -> bool {
        self.digests.len() < MOST_BLOCKS
    }

    /// Takes an attempt's next `bytes`, and returns what is to be shown. Where the attempt differs from what has been
    /// shown, it is shown from the start of that line on, or from the start of that block if only a digest is left.
    pub fn news_in(&mut self, mut bytes: &[u8]) -> Vec<u8> {
        let mut news = Vec::new();
        while let Some(at) = self.repeated.filter(|_| !bytes.is_empty()) {
            let skipped;
            (skipped, news) = match at.checked_sub(self.digests.len() * BLOCK) {
                None => self.compare_block(at, bytes),
                Some(offset) => self.compare_recent(offset, bytes),
            };
            bytes = &bytes[skipped..];
        }
        news.extend(bytes);
        self.remember(&news);
        news
    }

    /// What is still to be shown of an attempt that has ended before it had repeated everything.
    pub fn rest(&mut self) -> Vec<u8> {
        self.has_differed |=
            self.repeated.is_some_and(|at| at < self.digests.len() * BLOCK + self.recent.len());
        std::mem::take(&mut self.unchecked)
    }

    /// Compares `bytes` with the digest of the block at offset `at`. Returns how many of `bytes` were consumed, and the
    /// output that has turned out to be new.
    fn compare_block(&mut self, at: usize, bytes: &[u8]) -> (usize, Vec<u8>) {
        let taken = bytes.len().min(BLOCK - self.unchecked.len());
        self.unchecked.extend(&bytes[..taken]);
        if self.unchecked.len() < BLOCK {
            return (taken, Vec::new());
        }
        let block = std::mem::take(&mut self.unchecked);
        if digest(&block) == self.digests[at / BLOCK] {
            self.repeated = Some(at + BLOCK);
            return (taken, Vec::new());
        }
        self.digests.truncate(at / BLOCK);
        (self.recent, self.repeated, self.has_differed) = (Vec::new(), None, true);
        (taken, block)
    }

    /// Like [`Self::compare_block`], for an `offset` into the recent bytes.
    fn compare_recent(&mut self, offset: usize, bytes: &[u8]) -> (usize, Vec<u8>) {
        let expected = &self.recent[offset..];
        let same = expected.iter().zip(bytes).take_while(|(shown, written)| shown == written).count();
        if same == expected.len() || same == bytes.len() {
            self.repeated = self.repeated.map(|at| at + same).filter(|_| same < expected.len());
            return (same, Vec::new());
        }
        self.recent.truncate(offset + same);
        (self.repeated, self.has_differed) = (None, true);
        (same, self.recent.split_off(memchr::memrchr(b'\n', &self.recent).map_or(0, |end| end + 1)))
    }

    fn remember(&mut self, news: &[u8]) {
        self.recent.extend(news);
        while self.recent.len() >= 2 * RECENT {
            if self.can_be_skipped() {
                self.digests.extend(self.recent[..RECENT].chunks(BLOCK).map(digest));
            }
            self.recent.drain(..RECENT);
        }
    }
}

fn digest(block: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(block);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What each of the attempts shows, when it writes in pieces of `size`, and whether the attempts differed.
    fn shown_by(attempts: &[&str], size: usize) -> (Vec<String>, bool) {
        let mut shown = ShownOutput::default();
        let mut attempt = |text: &&str| {
            shown.begin_attempt();
            String::from_utf8(text.as_bytes().chunks(size).flat_map(|piece| shown.news_in(piece)).collect())
                .unwrap()
        };
        let mut parts: Vec<_> = attempts.iter().map(&mut attempt).collect();
        parts.push(String::from_utf8(shown.rest()).unwrap());
        (parts, shown.has_differed)
    }

    #[test]
    fn attempts_that_agree_show_the_whole_once_wherever_they_are_cut() {
        let text: String = (0..150_000).map(|number| format!("{number}\n")).collect();
        for cuts in [[0, 3], [5000, 20], [2 * RECENT + 7, 3 * BLOCK + 1], [text.len(), 4 * RECENT]] {
            for size in [333, 8192] {
                let (parts, has_differed) = shown_by(&[&text[..cuts[0]], &text[..cuts[1]], &text], size);
                assert!(parts.concat() == text && !has_differed, "{cuts:?} in pieces of {size}");
            }
        }
    }

    #[test]
    fn an_attempt_that_differs_is_shown_from_that_line_on() {
        for size in 1..12 {
            let attempts = ["same\ntook 1 s\n", "same\ntook 2 s\nmore\n", "same\ntook 2 s\nmore\nend\n"];
            let expected = ["same\ntook 1 s\n", "took 2 s\nmore\n", "end\n", ""].map(String::from);
            assert_eq!(shown_by(&attempts, size), (expected.to_vec(), true));
        }
    }

    #[test]
    fn nothing_is_lost_of_one_that_differs_from_old_output_or_is_shorter() {
        let (long, other) = ("a".repeat(3 * RECENT), "a".repeat(BLOCK) + &"b".repeat(2 * BLOCK));
        assert!(shown_by(&[&long, &other], 1000).0[1..].concat() == other[BLOCK..]);
        assert_eq!(shown_by(&[&long, "short"], 2), (vec![long, String::new(), "short".into()], true));
    }
}
