//! Following a placeholder's bytes through processes, pipes and files, whatever format the bytes end up in. That is
//! how an installer or a package of an unknown format is found.
//!
//! The two ends of a pipeline start in any order. So every connection is remembered, and takes effect once the
//! bytes have *reached* its source.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use platform::access::Endpoint;
use platform::process::Process;

/// Anything that bytes pass through.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Carrier {
    Process(Process),
    Endpoint(Endpoint),
}

#[derive(Default)]
pub struct Flow {
    /// For each carrier that is not reached yet, the carriers that it writes to.
    onward: HashMap<Carrier, HashSet<Carrier>>,
    /// The carriers that may have bytes of a placeholder.
    reached: HashSet<Carrier>,
    /// The files that have been reached since the last [`Flow::take_new_files`].
    new_files: Vec<PathBuf>,
}

impl Carrier {
    pub fn file(path: &Path) -> Self {
        Self::Endpoint(Endpoint::File(path.to_owned()))
    }
}

impl Flow {
    pub fn has_reached(&self, carrier: &Carrier) -> bool {
        self.reached.contains(carrier)
    }

    pub fn connect(&mut self, from: Carrier, to: Carrier) {
        if self.has_reached(&from) {
            self.reach(to);
        } else {
            self.onward.entry(from).or_default().insert(to);
        }
    }

    /// Marks `carrier` as reached, and with it every carrier that it leads to.
    pub fn reach(&mut self, carrier: Carrier) {
        let mut pending = vec![carrier];
        while let Some(carrier) = pending.pop() {
            pending.extend(self.onward.remove(&carrier).into_iter().flatten());
            if self.reached.insert(carrier.clone())
                && let Carrier::Endpoint(Endpoint::File(path)) = carrier
            {
                self.new_files.push(path);
            }
        }
    }

    /// Follows a rename, of one file or of a directory with all its files.
    pub fn rename(&mut self, from: &Path, to: &Path) {
        if !from.is_dir() {
            if self.has_reached(&Carrier::file(from)) {
                self.reach(Carrier::file(to));
            }
            return;
        }
        let renamed = self.reached.iter().filter_map(|carrier| match carrier {
            Carrier::Endpoint(Endpoint::File(path)) => {
                Some(Carrier::file(&to.join(path.strip_prefix(from).ok()?)))
            }
            _ => None,
        });
        renamed.collect::<Vec<_>>().into_iter().for_each(|file| self.reach(file));
    }

    pub fn take_new_files(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.new_files)
    }
}
