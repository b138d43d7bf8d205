//! The time limit of one test, as its runner lists it.

use jobserver_broker::model::digest;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct TestLimit {
    /// The [`Self::key`] of the test's command.
    pub command: String,
    /// `None` if the test has no limit, or none that is known in advance.
    pub seconds: Option<f64>,
}

impl TestLimit {
    /// A digest, since arguments may be secrets.
    pub fn key(command: &[String]) -> String {
        digest::hex(command.iter().map(String::as_bytes))
    }

    /// The most seconds that the test whose process has the arguments `words` can have been given. A script's
    /// interpreter comes before its command. If no command matches, as after an exec, the test may be any.
    pub fn longest_for(tests: &[Self], words: &[String]) -> Option<f64> {
        let keys: Vec<_> = (0..words.len().min(3)).map(|skipped| Self::key(&words[skipped..])).collect();
        let is_known = tests.iter().any(|test| keys.contains(&test.command));
        let candidates = tests.iter().filter(|test| !is_known || keys.contains(&test.command));
        candidates.map(|test| test.seconds).collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_given_the_longest_limit_that_can_be_its_own() {
        let words = |line: &str| line.split(' ').map(String::from).collect::<Vec<_>>();
        let test = |(line, seconds)| TestLimit { command: TestLimit::key(&words(line)), seconds };
        let tests = [("/a 1", Some(5.0)), ("/a 2", Some(9.0)), ("/a 2", Some(7.0)), ("/b", None)].map(test);
        for (line, expected) in [
            ("/a 1", Some(5.0)),
            ("/bin/sh /a 1", Some(5.0)),
            ("/a 2", Some(9.0)),
            ("/b", None),
            ("/c", None),
        ] {
            assert_eq!(TestLimit::longest_for(&tests, &words(line)), expected, "{line}");
        }
        assert_eq!(TestLimit::longest_for(&tests[..3], &words("/c")), Some(9.0));
    }
}
