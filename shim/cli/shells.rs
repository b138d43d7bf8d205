//! The shells for which `ramjob env` prints its variables.

use std::ffi::OsStr;

use anyhow::{Result, ensure};
use platform::conventions::HAS_COMMAND_STRINGS;
use platform::text::OsStrExt;

use crate::console::say;
use crate::context::callers;
use crate::shell;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ShellKind {
    /// bash, zsh and the like
    Sh,
    Powershell,
    Cmd,
}

impl ShellKind {
    /// The shell to print for by default. On Windows that is the nearest shell among this process's ancestors, or else
    /// PowerShell. Elsewhere it is always `Sh`.
    pub fn of_caller() -> Self {
        let by_name = |caller: callers::Caller| match &*caller.name {
            "pwsh" | "powershell" => Some(Self::Powershell),
            name if shell::is_cmd(name) => Some(Self::Cmd),
            name => shell::is_shell(name).then_some(Self::Sh),
        };
        if HAS_COMMAND_STRINGS {
            callers::callers().find_map(by_name).unwrap_or(Self::Powershell)
        } else {
            Self::Sh
        }
    }

    /// The command that a user types in this shell to apply the output of `ramjob env`.
    pub fn activation(self) -> &'static str {
        match self {
            Self::Sh => r#"eval "$(ramjob env)""#,
            Self::Powershell => "ramjob env | Invoke-Expression",
            Self::Cmd => r#"for /f "delims=" %i in ('ramjob env') do @%i"#,
        }
    }

    /// The line that sets an environment variable.
    pub fn assignment(self, name: &str, value: &OsStr) -> Result<Vec<u8>> {
        let text = value.to_string_lossy();
        Ok(match self {
            Self::Sh => {
                let quoted = shlex::bytes::try_quote(value.as_bytes())?;
                // Git Bash keeps PATH in POSIX form, and converts it back whenever it starts a Windows program.
                let is_converted = HAS_COMMAND_STRINGS && name == "PATH";
                let [before, after] = if is_converted { ["\"$(cygpath -p ", ")\""] } else { [""; 2] };
                [format!("export {name}={before}").as_bytes(), &quoted, after.as_bytes(), b"\n"].concat()
            }
            Self::Powershell => format!("$env:{name} = {}\n", for_powershell(&text)).into(),
            Self::Cmd => {
                ensure!(
                    !text.contains(['"', '\r', '\n']),
                    "cmd cannot set {name}: it has a quote or a line break"
                );
                if !text.is_ascii() {
                    say(format_args!("{name} is not ASCII, so cmd reads it rightly only after `chcp 65001`"));
                }
                format!("set \"{name}={text}\"\r\n").into()
            }
        })
    }
}

/// Quotes `text` as a PowerShell expression. The result is one line of ASCII, because PowerShell splits a program's
/// output into lines, and decodes it in the console's code page.
fn for_powershell(text: &str) -> String {
    let spell = |unit: u16| match u8::try_from(unit) {
        Ok(b'\'') => "''".to_owned(),
        Ok(byte @ b' '..=b'~') => char::from(byte).to_string(),
        _ => format!("' + [char]{unit} + '"),
    };
    format!("'{}'", text.encode_utf16().map(spell).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(shell: ShellKind, value: &str) -> Result<String> {
        Ok(String::from_utf8(shell.assignment("V", value.as_ref())?)?)
    }

    #[test]
    fn a_value_stays_text_in_each_shell() {
        let value = "C:\\O'Brien $x\u{2019}\n";
        let expected = "$env:V = 'C:\\O''Brien $x' + [char]8217 + '' + [char]10 + ''\n";
        assert_eq!(line(ShellKind::Powershell, value).unwrap(), expected);
        assert_eq!(line(ShellKind::Cmd, "C:\\a & b").unwrap(), "set \"V=C:\\a & b\"\r\n");
        assert!(line(ShellKind::Cmd, "a\" & calc \"").unwrap_err().to_string().contains("cannot set V"));
    }
}
