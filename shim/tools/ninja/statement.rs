//! A manifest's build statements: their files, and their commands as ninja spells them.

use std::borrow::Cow;
use std::collections::HashMap;

use platform::conventions::HAS_COMMAND_STRINGS;
use platform::{command_line, files};

use super::manifest::{Bindings, NinjaManifest, Statement, expand_with, words};

/// How deep a rule's variables are followed, since they may refer to each other.
const DEEPEST: usize = 8;

#[derive(Default)]
pub struct Statements<'a> {
    pub builds: Vec<BuildStatement<'a>>,
    /// The targets of the `default` statements.
    pub defaults: Vec<String>,
}

pub struct BuildStatement<'a> {
    /// The explicit outputs, and then the implicit ones.
    pub outputs: Vec<String>,
    /// The explicit inputs, and then the implicit and the order-only ones.
    pub inputs: Vec<String>,
    explicit_outputs: usize,
    explicit_inputs: usize,
    scope: &'a NinjaManifest,
    bindings: Bindings<'a>,
    /// `None` for `phony`.
    rule: Option<Bindings<'a>>,
}

impl<'a> Statements<'a> {
    pub fn of(manifest: &'a NinjaManifest) -> Self {
        let mut statements = Self::default();
        statements.add(manifest, Cow::default());
        statements
    }

    /// `rules` are those of the enclosing scopes.
    fn add(&mut self, scope: &'a NinjaManifest, mut rules: Cow<'_, HashMap<&'a str, Bindings<'a>>>) {
        for statement in scope.statements() {
            match statement {
                Statement::Subninja(inner) => self.add(inner, Cow::Borrowed(&rules)),
                Statement::Text("rule", name, bindings) => _ = rules.to_mut().insert(name, bindings),
                Statement::Text("build", text, bindings) => {
                    self.builds.extend(BuildStatement::read(text, scope, bindings, &rules))
                }
                Statement::Text("default", text, _) => self.defaults.extend(paths(text, scope).0),
                Statement::Text(..) => {}
            }
        }
    }
}

impl<'a> BuildStatement<'a> {
    /// `None` if `text` names no rule.
    fn read(
        text: &str,
        scope: &'a NinjaManifest,
        bindings: Bindings<'a>,
        rules: &HashMap<&str, Bindings<'a>>,
    ) -> Option<Self> {
        let is_escaped =
            |at: usize| text[..at].bytes().rev().take_while(|&byte| byte == b'$').count() % 2 == 1;
        let (colon, _) = text.match_indices(':').find(|&(at, _)| !is_escaped(at))?;
        let after = text[colon + 1..].trim_start();
        let (rule, inputs) = after.split_once(' ').unwrap_or((after, ""));
        let ((outputs, explicit_outputs), (inputs, explicit_inputs)) =
            (paths(&text[..colon], scope), paths(inputs, scope));
        let rule = rules.get(rule).copied();
        Some(Self { outputs, inputs, explicit_outputs, explicit_inputs, scope, bindings, rule })
    }

    pub fn is_phony(&self) -> bool {
        self.rule.is_none()
    }

    pub fn command(&self) -> String {
        self.value_of("command", 0)
    }

    /// The name and the text of the response file that ninja writes for the command, if there is one.
    pub fn response_file(&self) -> Option<(String, String)> {
        let name = Some(self.value_of("rspfile", 0)).filter(|name| !name.is_empty())?;
        Some((name, self.value_of("rspfile_content", 0)))
    }

    fn value_of(&self, name: &str, depth: usize) -> String {
        let quoted =
            |files: &[String]| files.iter().map(|file| for_shell(file)).collect::<Vec<_>>().join(" ");
        let own = || self.bindings.get(name).map(|value| self.scope.expand(value));
        let of_rule = || {
            let value = self.rule?.get(name).filter(|_| depth < DEEPEST)?;
            Some(expand_with(value, |inner| self.value_of(inner, depth + 1)))
        };
        match name {
            "in" => quoted(&self.inputs[..self.explicit_inputs]),
            "out" => quoted(&self.outputs[..self.explicit_outputs]),
            _ => own()
                .or_else(of_rule)
                .unwrap_or_else(|| self.scope.variable(name).unwrap_or_default().to_owned()),
        }
    }
}

/// The paths in a list, and how many come before the first `|` or `||`. Validations, after `|@`, are left out, since
/// nothing waits for them.
fn paths(text: &str, scope: &NinjaManifest) -> (Vec<String>, usize) {
    let (mut paths, mut explicit) = (Vec::new(), None);
    for word in words(text).into_iter().take_while(|word| *word != "|@") {
        match word {
            "" => {}
            "|" | "||" => explicit = explicit.or(Some(paths.len())),
            _ => paths.push(canonical(files::with_slashes(&scope.expand(word)).into_owned())),
        }
    }
    let explicit = explicit.unwrap_or(paths.len());
    (paths, explicit)
}

/// `path` without `.`, doubled slashes and any `..` that can be resolved, as ninja has it.
pub fn canonical(path: String) -> String {
    if !path.contains("./") && !path.contains("//") {
        return path;
    }
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !["", "."].contains(part)) {
        match parts.last() {
            Some(&last) if part == ".." && last != ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, parts.join("/"))
}

/// A path as ninja puts it into a command for this system.
fn for_shell(path: &str) -> String {
    if HAS_COMMAND_STRINGS {
        return command_line::quote(path);
    }
    let is_plain = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_+-./".contains(&byte));
    if is_plain { path.to_owned() } else { format!("'{}'", path.replace('\'', r"'\''")) }
}
