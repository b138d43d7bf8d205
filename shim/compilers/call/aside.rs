//! Running a call *aside*: with the build's flags and in the build's directory, but with every file that it writes in
//! another directory.
//!
//! Most such files, like `.dwo` and `.gcno`, follow the output. The flags that put one anywhere else are removed.

use std::ffi::OsString;
use std::path::Path;
use std::{io, mem};

use super::CompilerCall;
use super::option::{CallOption, Role, Syntax};
use super::work::is_built;
use crate::compilers::FALLBACK;

/// Variables that make a compiler write a file.
const OUTPUT_VARIABLES: [&str; 5] = [
    "DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "CC_PRINT_OPTIONS", "CC_PRINT_HEADERS",
    "CC_LOG_DIAGNOSTICS",
];

impl CompilerCall {
    /// The call that compiles `source` in place of this call's sources, on one thread and with no warnings. It does not
    /// link, and writes only into `dir`. `about` is the output of the compiler's `--version`.
    pub fn aside(&self, source: &Path, dir: &Path, about: &str) -> io::Result<Self> {
        let (mut words, mut passed_on) = (Vec::new(), PassedOnFlags::default());
        for option in self.options().take_while(|option| !option.is(Role::LinkerFlags)) {
            if option.is(Role::Source) {
                words.push(if option.flag == "Tc" { "/TC" } else { "/TP" }.into());
            } else if !self.is_input_or_output(&option) {
                words.extend(passed_on.without_side_outputs(&option));
            }
        }
        if !self.has(Role::Object) && !self.has(Role::OtherCode) {
            words.push("-c".into());
        }
        words.extend((self.identify(about).redirect)(self, source, dir)?);
        let mut call = self.with_expanded(words).on_threads(1, dir).with_more(["-w"]);
        call.args.extend(call.naming_output(&dir.join("out.o")));
        // clang-cl would take a path such as /work/a.c for a flag.
        call.args
            .extend((self.toolchain.syntax == Syntax::Cl && source.starts_with("/")).then(|| "--".into()));
        call.env.extend(OUTPUT_VARIABLES.map(|name| (name.into(), None)));
        // A wrapper script may call ccache, whose hit would measure nothing.
        call.env.push(("CCACHE_DISABLE".into(), Some("1".into())));
        let args = [mem::take(&mut call.args), vec![source.into()]].concat();
        Ok(call.with_args(args))
    }

    fn is_input_or_output(&self, option: &CallOption<'_>) -> bool {
        if let ("", Some(file)) = (option.flag, option.value.map(Path::new)) {
            return is_built(file) || self.sources.iter().any(|source| source == file);
        }
        matches!(option.role(), Some(Role::Output | Role::OutputDir | Role::DebugDatabase))
            || option.is_about_depfile()
            || option.words == ["--"]
            || is_side_output(option.syntax, option.flag)
    }
}

fn is_side_output(syntax: Syntax, flag: &str) -> bool {
    let matches =
        |listed: &&str| listed.strip_suffix('*').map_or(*listed == flag, |start| flag.starts_with(start));
    syntax.toolchains().flat_map(|toolchain| toolchain.side_outputs).any(matches)
}

/// Follows the flags that a driver passes on to its steps, as in `-Wp,-MD,a.d` or `-Xclang -MT -Xclang a.o`.
#[derive(Default)]
struct PassedOnFlags {
    /// The last flag was removed, and the next word that is passed on is its value.
    drops_a_value: bool,
}

impl PassedOnFlags {
    /// The option's words, without any side output among the flags that it passes on.
    fn without_side_outputs(&mut self, option: &CallOption<'_>) -> Vec<OsString> {
        let in_one_word = option.words[0].to_str().and_then(|word| word.split_once(','));
        let (carrier, list) = match (in_one_word, option.value.and_then(|value| value.to_str())) {
            (Some((carrier @ ("-Wp" | "-Wa"), list)), _) => (carrier, list),
            (_, Some(list)) if option.flag.starts_with("-X") || option.is(Role::HostFlags) => {
                (option.flag, list)
            }
            _ => return option.words.to_vec(),
        };
        let items: Vec<_> = list.split([',', ' ']).collect();
        let kept: Vec<_> = items.iter().copied().filter(|item| self.keeps(carrier, item)).collect();
        match carrier {
            _ if kept.len() == items.len() => option.words.to_vec(),
            _ if kept.is_empty() => Vec::new(),
            "-Wp" | "-Wa" => vec![format!("{carrier},{}", kept.join(",")).into()],
            _ => vec![carrier.into(), kept.join(",").into()],
        }
    }

    fn keeps(&mut self, carrier: &str, item: &str) -> bool {
        if mem::take(&mut self.drops_a_value) {
            return false;
        }
        let flag = item.split('=').next().unwrap_or(item);
        // The assembler writes a listing for `-al=FILE`, and a depfile for `--MD FILE`.
        let is_assembler = ["-Wa", "-Xassembler"].contains(&carrier);
        let is_listing = is_assembler && item.starts_with("-a") && item != flag;
        let is_dropped = is_listing || (is_assembler && flag == "--MD") || is_side_output(Syntax::Gcc, flag);
        // For the preprocessor itself, `-MD` takes the file's name.
        let is_depfile = ["-Wp", "-Xpreprocessor"].contains(&carrier) && ["-MD", "-MMD"].contains(&item);
        self.drops_a_value =
            is_dropped && (is_depfile || item == "--MD" || FALLBACK.takes_a_value.contains(&item));
        !is_dropped
    }
}

#[cfg(all(test, unix))]
mod tests {
    use crate::compilers::call::tests::parse;

    #[test]
    fn nothing_is_left_that_writes_into_the_tree() {
        for (compiler, line, kept) in [
            ("g++", "-O2 a.cpp b.cpp c.o -o app -MD -MFa.d -MT a.o -save-temps=cwd", "-O2 -c"),
            ("g++", "-c a.cpp -Wp,-DA,-MMD,a.d -Wa,-adhln=a.lst -fdump-tree-all=x -dumpdir d/", "-c -Wp,-DA"),
            ("g++", "-c a.cpp -Wa,--MD,a.d,--noexecstack -Xassembler --MD=b.d", "-c -Wa,--noexecstack"),
            ("g++", "-gsplit-dwarf --coverage -fprofile-note=a.gcno -c a.cpp", "-gsplit-dwarf --coverage -c"),
            (
                "clang++",
                "-Xclang -dependency-file -Xclang a.d -Xclang -emit-pch -MJ a.json -fmodule-output=a.pcm -c -- a.cpp",
                "-Xclang -emit-pch -c",
            ),
            (
                "nvcc",
                "--keep --keep-dir k -t4 --time t.csv -Xcompiler=-fPIC,-MF,a.d --dependency-output a.d -dc a.cu",
                "-Xcompiler -fPIC -dc",
            ),
            ("gfortran", "-Jmods -c a.f90", "-c -I mods -J /d"),
        ] {
            let call = parse(compiler, line);
            let source = call.sources[0].display().to_string();
            let args = call.aside(source.as_ref(), "/d".as_ref(), "").unwrap().args;
            assert_eq!(args.join(" ".as_ref()), *format!("{kept} -w -o /d/out.o {source}"), "{line}");
        }
        let call = parse("clang-cl", "/Zi /Fdx.pdb /Ycp.h /Foa.obj /showIncludes /c /Tpa.c");
        let args = call.aside("/s/a.c".as_ref(), "/d".as_ref(), "").unwrap().args;
        assert_eq!(
            args.join(" ".as_ref()),
            "/Zi /Ycp.h /c /TP /Fd/d/out.pdb /Fp/d/out.pch -w /Fo/d/out.o -- /s/a.c"
        );
    }
}
