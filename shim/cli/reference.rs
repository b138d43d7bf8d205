//! Generates the lists of settings and commands in docs/reference.md, and tests that the page is up to date.

use std::path::Path;
use std::{env, fs};

use clap::{Arg, Command};

use super::flags::Flag;
use crate::settings::DEFINITIONS;

/// The page is written by hand above this line, and generated below it.
const MARKER: &str = "<!-- The rest is generated: UPDATE_REFERENCE=1 cargo test --bins reference -->\n";

fn settings() -> String {
    let mut text = String::from("\n| setting | flag | default | meaning |\n|---|---|---|---|\n");
    for setting in DEFINITIONS {
        let flags = Flag::all().filter(|flag| flag.setting == setting.name);
        let flags: Vec<_> = flags.map(|flag| spelling(&flag.arg()).replace('|', "\\|")).collect();
        let (name, default, description) = (setting.name, (setting.default)(), setting.description());
        text += &format!("| `{name}` | {} | {default} | {description}. |\n", flags.join(", "));
    }
    text
}

fn commands(cli: &Command) -> String {
    let mut text = String::from("\n## Commands\n\n");
    for command in cli.get_subcommands().filter(|command| !command.is_hide_set()) {
        describe(command, "", &mut text);
    }
    text
}

/// Appends a list item for `command`, with its arguments and its subcommands below it.
fn describe(command: &Command, indent: &str, text: &mut String) {
    *text += &format!("{indent}- **{}**: {}.", command.get_name(), command.get_about().unwrap_or_default());
    let takes_settings = Flag::all().all(|flag| command.get_arguments().any(|arg| arg.get_id() == flag.long));
    *text += if takes_settings { " It takes the flags above.\n" } else { "\n" };
    for arg in command.get_arguments().filter(|arg| !takes_settings || arg.is_positional()) {
        let help = arg.get_help().map(|help| format!(": {help}.")).unwrap_or_default();
        *text += &format!("{indent}  - {}{help}\n", spelling(arg));
    }
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        describe(subcommand, &format!("{indent}  "), text);
    }
}

/// An argument as a user types it, in Markdown: `-o, --output FILE`.
fn spelling(arg: &Arg) -> String {
    let short = arg.get_short().map(|letter| format!("-{letter},"));
    let aliases = arg.get_visible_aliases().into_iter().flatten().map(|alias| format!("--{alias},"));
    let long = arg.get_long().map(|name| format!("--{name}"));
    let value = arg.get_action().takes_values().then(|| match arg.get_value_names() {
        Some([name, ..]) => name.to_string(),
        _ => arg.get_id().as_str().to_uppercase(),
    });
    format!("`{}`", short.into_iter().chain(aliases).chain(long).chain(value).collect::<Vec<_>>().join(" "))
}

pub fn assert_up_to_date(cli: &Command) {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    // The packaged crate has no manual.
    if !docs.exists() {
        return;
    }
    let path = docs.join("reference.md");
    let page = fs::read_to_string(&path).unwrap();
    let (by_hand, _) = page.split_once(MARKER).expect("docs/reference.md has lost its marker");
    let expected = [by_hand, MARKER, &settings(), &commands(cli)].concat();
    if env::var_os("UPDATE_REFERENCE").is_some() {
        fs::write(&path, expected).unwrap();
    } else {
        assert!(
            page == expected,
            "docs/reference.md is stale; run `UPDATE_REFERENCE=1 cargo test --bins reference`"
        );
    }
}
