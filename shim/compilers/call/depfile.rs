//! Dependency files in make's syntax, and the list of the headers that a compile has read.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fs, io};

use platform::text::{OsStrExt, OsStringExt};
use serde_json::Value;

use super::CompilerCall;
use super::edit::joined;
use super::option::{CallOption, Role};

/// How a compiler is made to list the headers that it reads.
#[derive(Clone, Copy)]
pub enum HeaderList {
    /// With `-MD`, which writes a dependency file in make's syntax.
    Depfile,
    /// With `/clang:-MD`, which clang-cl passes on to clang.
    ThroughClang,
    /// With cl's `/sourceDependencies`, which writes JSON. The output of `/showIncludes` would depend on the
    /// user's language and code page.
    SourceDependencies,
}

/// The dependency file that a compile was asked to write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Depfile {
    pub path: PathBuf,
    /// The targets of the rule, already escaped for make.
    pub targets: Vec<Vec<u8>>,
    /// `true` with `-MP`, which adds an empty rule for each header.
    pub phony: bool,
}

impl CompilerCall {
    /// The dependency file that the call asks for, if any.
    pub fn depfile(&self) -> Option<Depfile> {
        let named =
            || self.values(Role::DepfilePath).pop().map_or(self.product().with_extension("d"), PathBuf::from);
        let passed_on = self.options().find_map(|option| option.preprocessors_depfile());
        let path = self.absolute(passed_on.or_else(|| self.has(Role::Depfile).then(named))?);
        let escaped = |name: &OsStr| escape(name.as_ref());
        let mut targets: Vec<_> =
            self.values(Role::DepfileTarget).iter().map(|name| name.as_bytes().to_vec()).collect();
        targets.extend(self.values(Role::DepfileQuotedTarget).into_iter().map(escaped));
        if targets.is_empty() {
            let folder = Path::new(self.values(Role::OutputDir).pop().unwrap_or_default());
            let implied = folder.join(self.product().file_name().unwrap_or_default());
            targets.push(escaped(self.values(Role::Output).pop().unwrap_or(implied.as_os_str())));
        }
        Some(Depfile { path, targets, phony: self.has(Role::DepfilePhony) })
    }

    /// The flags that make the compiler write the name of every header to the file `list`. `about` is the output of
    /// the compiler's `--version`.
    pub fn listing_headers(&self, list: &Path, about: &str) -> Vec<OsString> {
        let more = self.identify(about).list_all_headers.iter().map(OsString::from);
        match self.toolchain.header_list {
            HeaderList::Depfile => {
                ["-MD".into(), "-MF".into(), list.into()].into_iter().chain(more).collect()
            }
            HeaderList::ThroughClang => vec!["/clang:-MD".into(), joined("/clang:-MF", list)],
            HeaderList::SourceDependencies => vec!["/sourceDependencies".into(), list.into()],
        }
    }

    /// Reads the file that [`Self::listing_headers`] has asked for, and returns the source and the headers.
    pub fn listed_headers(&self, list: &[u8]) -> Vec<PathBuf> {
        let HeaderList::SourceDependencies = self.toolchain.header_list else { return inputs(list) };
        let list: Value = serde_json::from_str(&encoding_rs::UTF_8.decode(list).0)
            .inspect_err(|error| log::debug!("the headers of {:?} are not known: {error}", self.sources))
            .unwrap_or_default();
        let (source, headers) = (&list["Data"]["Source"], list["Data"]["Includes"].as_array());
        [source]
            .into_iter()
            .chain(headers.into_iter().flatten())
            .filter_map(Value::as_str)
            .map(PathBuf::from)
            .collect()
    }
}

impl CallOption<'_> {
    pub fn is_about_depfile(&self) -> bool {
        let with_values = [Role::DepfilePath, Role::DepfileTarget, Role::DepfileQuotedTarget];
        matches!(self.role(), Some(Role::Depfile | Role::DepfilePhony))
            || with_values.into_iter().any(|role| self.read_as(role).is_some())
            || self.preprocessors_depfile().is_some()
    }

    /// The file in `-Wp,-MD,FILE`, which asks the preprocessor itself for a dependency file.
    fn preprocessors_depfile(&self) -> Option<PathBuf> {
        let word = self.words.first()?.as_bytes();
        Some(OsStr::from_bytes(word.strip_prefix(b"-Wp,-MD,").or(word.strip_prefix(b"-Wp,-MMD,"))?).into())
    }
}

impl Depfile {
    /// Writes the file as the compiler would. The source must come first in `inputs`.
    pub fn write(&self, inputs: &[PathBuf]) -> io::Result<()> {
        let mut text = rule(&self.targets.join(&b' '), inputs);
        if self.phony {
            for header in inputs.iter().skip(1) {
                text.extend(escape(header).into_iter().chain(*b":\n"));
            }
        }
        fs::write(&self.path, text)
    }
}

fn rule(target: &[u8], inputs: &[PathBuf]) -> Vec<u8> {
    let inputs = inputs.iter().flat_map(|input| b" \\\n ".iter().copied().chain(escape(input)));
    target.iter().copied().chain(*b":").chain(inputs).chain(*b"\n").collect()
}

/// A path as it is written in a makefile.
fn escape(path: &Path) -> Vec<u8> {
    let mut text = Vec::new();
    for &byte in path.as_os_str().as_bytes() {
        if byte == b'$' {
            text.push(b'$');
        } else if b" \t#".contains(&byte) {
            text.push(b'\\');
        }
        text.push(byte);
    }
    text
}

/// The prerequisites of every rule in a dependency file, in order.
fn inputs(text: &[u8]) -> Vec<PathBuf> {
    let (mut inputs, mut word, mut past_colon) = (Vec::new(), Vec::new(), false);
    let lines = text.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    let mut bytes = lines.flat_map(|line| line.iter().copied().chain(*b"\n")).peekable();
    while let Some(byte) = bytes.next() {
        match (byte, bytes.peek()) {
            (b'\\', Some(b' ' | b'\t' | b'#')) | (b'$', Some(b'$')) => word.extend(bytes.next()),
            (b':', Some(b' ' | b'\n')) if !past_colon => {
                word.clear();
                past_colon = true;
            }
            (b' ' | b'\t' | b'\n', _) | (b'\\', Some(b'\n')) => {
                let word = std::mem::take(&mut word);
                if past_colon && !word.is_empty() {
                    inputs.push(OsString::from_vec(word).into());
                }
                match byte {
                    b'\\' => drop(bytes.next()),
                    b'\n' => past_colon = false,
                    _ => {}
                }
            }
            _ => word.push(byte),
        }
    }
    inputs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awkward_names_survive_a_round_trip() {
        let paths = ["a b.cu", "/x/#1/$v.h", "c:d.h"].map(PathBuf::from);
        assert_eq!(inputs(&rule(b"o\\ ut.o", &paths)), paths);
    }

    #[test]
    fn the_spellings_of_nvcc_and_gcc_are_read() {
        let expected = ["k.cu", "k.h"].map(PathBuf::from);
        assert_eq!(inputs(b"k.o : k.cu \\\n    k.h\n"), expected);
        assert_eq!(inputs(b"k.o k.d: \\\n k.cu k.h\nk.h:\n"), expected);
        let on_windows = inputs(b"C:\\b\\k.obj : C:/s/k.cu \\\r\n    C:\\Program\\ Files\\k.h\r\n");
        assert_eq!(on_windows, ["C:/s/k.cu", r"C:\Program Files\k.h"].map(PathBuf::from));
    }
}
