//! Changes of flags that may save memory. Unlike a lean attempt they can change the output, so ramjob never makes them
//! in a build. `ramjob why` tries them, and says what they save.

use super::Words;
use super::call::CompilerCall;

pub struct Economy {
    /// The flags to remove. Unless this is empty, the change applies only to a call that has one of them.
    pub drops: Words,
    pub adds: Words,
    /// The only step whose memory the change can lower. `None` for any step.
    pub step: Option<&'static str>,
}

pub const LESS_DEBUG_INFO: Economy =
    Economy { drops: &["-g", "-g2", "-g3", "-ggdb", "-ggdb2", "-ggdb3"], adds: &["-g1"], step: None };

pub const LESS_OPTIMISATION: Economy =
    Economy { drops: &["-O2", "-O3", "-Ofast"], adds: &["-O1"], step: None };

impl Economy {
    /// The changed call, and the change in words, such as `with -O1 in place of -O3`. `None` if the change does not
    /// apply to a call whose heaviest step is `heaviest`.
    pub fn apply(&self, call: &CompilerCall, heaviest: &str) -> Option<(CompilerCall, String)> {
        if self.step.is_some_and(|step| step != heaviest) {
            return None;
        }
        let added = self.adds.join(" ");
        let dropped = call.options().filter(|option| self.drops.contains(&option.flag)).last();
        let change = match dropped.map(|option| option.words[0].display()) {
            None if self.drops.is_empty() => format!("with {added}"),
            None => return None,
            Some(dropped) if added.is_empty() => format!("without {dropped}"),
            Some(dropped) => format!("with {added} in place of {dropped}"),
        };
        let kept = call.words_without(|option| self.drops.contains(&option.flag));
        Some((call.with_expanded(kept).with_more(self.adds), change))
    }
}
