//! Taking the names of the user and the machine out of a report that will be pasted in public.

use std::env;

use platform::{files, system};

use crate::console::plain;

/// What may stand before a name within a path or a cgroup's name. After a space, a name such as `build` is more
/// likely a plain word.
const BEFORE_A_NAME: &[u8] = br"/\-_.@=~";

pub struct Redaction {
    /// The spellings of the home directory, which become `~`.
    homes: Vec<String>,
    /// Each name, with what replaces it.
    names: Vec<(String, &'static str)>,
}

impl Redaction {
    pub fn for_this_user() -> Self {
        let home = env::home_dir().filter(|home| home.parent().is_some());
        let spellings = home.iter().flat_map(|home| [Ok(home.components().collect()), files::resolve(home)]);
        let homes = spellings.flatten().map(|home| home.display().to_string()).collect();
        let users = ["USER", "LOGNAME", "USERNAME", "SUDO_USER"].into_iter().flat_map(env::var);
        let users = users.chain(home.iter().map(|home| files::name_of(home).to_owned()));
        let host = system::host_name().to_string_lossy().into_owned();
        Self { homes, names: [(host, "HOST")].into_iter().chain(users.map(|user| (user, "USER"))).collect() }
    }

    /// Also makes the text safe to print on one line.
    pub fn apply(&self, text: &str) -> String {
        let starts_a_path = |before: Option<u8>| before.is_none_or(|byte| !byte.is_ascii_alphanumeric());
        let text =
            self.homes.iter().fold(text.to_owned(), |text, home| replace(&text, home, "~", starts_a_path));
        let is_in_a_path = |before: Option<u8>| before.is_some_and(|byte| BEFORE_A_NAME.contains(&byte));
        plain(
            &self
                .names
                .iter()
                .fold(text, |text, (name, stand_in)| replace(&text, name, stand_in, is_in_a_path)),
        )
    }
}

/// Replaces `name`, in any letter case, wherever it `may_follow` the byte before it and no letter comes after it.
fn replace(text: &str, name: &str, stand_in: &str, may_follow: impl Fn(Option<u8>) -> bool) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for (start, found) in text.to_ascii_lowercase().match_indices(&name.to_ascii_lowercase()) {
        let end = start + found.len();
        if !name.is_empty()
            && may_follow(text[..start].bytes().last())
            && !text[end..].starts_with(char::is_alphabetic)
        {
            result += &text[done..start];
            result += stand_in;
            done = end;
        }
    }
    result + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_go_from_paths_and_plain_words_stay() {
        let redaction = Redaction {
            homes: vec!["/home/build".into(), r"C:\Users\Zoë Li".into()],
            names: vec![("build".into(), "USER"), (String::new(), "HOST")],
        };
        for (text, shown) in [
            ("gcc (/home/build/bin/gcc)", "gcc (~/bin/gcc)"),
            (r"c:\users\zoë li\bin\cl.exe", r"~\bin\cl.exe"),
            (
                "/scratch/build/x and /sys/fs/cgroup/job-build.slice",
                "/scratch/USER/x and /sys/fs/cgroup/job-USER.slice",
            ),
            ("the build ended in /home/builder", "the build ended in /home/builder"),
            ("/opt/\x1b[2J", r"/opt/\u{1b}[2J"),
        ] {
            assert_eq!(redaction.apply(text), shown);
        }
    }
}
