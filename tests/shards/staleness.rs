//! One input changes between a shard and its assembly. The object must then be what a plain compile gives.

use harness::{Project, seeds};
use proptest::sample::select;

/// A source that reads a header, two files through the assembler, and a symbol that the assembler's flags define.
const SOURCE: &str = r#"#include "api.h"
#define PULL(directive, file) __asm__(".data\n." #directive " " #file "\n.text")
PULL(include, "table.inc");
PULL(incbin, "blob.bin");
__asm__(".data\n.long FROM_FLAGS\n.text");
int numbers[] = {HEADER, RESPONSE, PASSED_ON, SPECS, WRAPPER};
const char *name(void) { return NAME; }
"#;

/// The build script. `$1` is the tree to build in, and the other arguments go in front of the compiler.
const BUILD: &str = r#"cd "$1"; shift; . ./choices
PATH=$PWD/tools:$PATH
exec "$@" "$PWD/cc/gcc" -I$EARLY -I$INCLUDE -Wa,@assembler.flags -Wp,@passed.flags @top.flags -specs=top.specs \
  -DNAME="$NAME" -c "$FROM"a.c -o a.o"#;

const FILES: [(&str, &str); 14] = [
    ("a.c", SOURCE),
    ("include/api.h", "#include <value.h>\n"),
    ("include/value.h", "#define HEADER 1\n"),
    ("include/table.inc", ".include \"inner.inc\"\n"),
    ("include/inner.inc", ".byte 1\n"),
    ("include/blob.bin", "1"),
    ("early/.keep", ""),
    ("top.flags", "@nested.flags\n"),
    ("nested.flags", "-DRESPONSE=1\n"),
    ("passed.flags", "-DPASSED_ON=1\n"),
    ("assembler.flags", "--defsym FROM_FLAGS=1\n"),
    ("top.specs", "%include <nested.specs>\n"),
    ("nested.specs", "*cpp:\n+ -DSPECS=1\n\n"),
    ("cc/wrapper.flags", "-DWRAPPER=1\n"),
];

/// Scripts that each change one input, with `@N` standing for a number. The first script changes nothing.
const CHANGES: [&str; 20] = [
    "",
    "sed -i s/1/@N/ include/value.h",
    "echo '#define HEADER @N' >early/value.h",
    "echo '#include \"../include/value.h\"\nint more = @N;' >early/api.h",
    "sed -i s/1/@N/ include/inner.inc",
    "echo @N >include/blob.bin",
    "echo .byte @N >inner.inc",
    "echo @N >early/blob.bin",
    "cp -r include second; echo @N >second/blob.bin; echo INCLUDE=second >>choices",
    "sed -i s/1/@N/ nested.flags",
    "sed -i s/1/@N/ passed.flags",
    "sed -i s/1/@N/ assembler.flags",
    "sed -i s/1/@N/ nested.specs",
    "sed -i s/1/@N/ cc/wrapper.flags",
    "sed -i 's/exec [^ ]*/& -O2/' cc/gcc",
    "mkdir tools; printf '#!/bin/sh\\nexec /usr/bin/as --defsym MORE=@N \"$@\"' >tools/as; chmod +x tools/as",
    "echo 'NAME=__FILE__ FROM=$PWD/' >>choices",
    "echo 'NAME=\\\"@N\\\"' >>choices",
    "echo 'int more = @N;' >>a.c",
    "echo export TUNING=-O2 >>choices",
];

/// A project whose tree is in `first`. `name` is the value of the macro `NAME`, and `place` is the prefix of each
/// directory in the compile's command.
fn project(name: &str, place: &str) -> Project {
    let mut project = harness::project!();
    project.env("RAMJOB_MIN_REUSE", "0").script("build", BUILD);
    for (file, text) in FILES {
        project.write(&format!("first/{file}"), text);
    }
    project.script("first/cc/gcc", r#"exec /usr/bin/gcc $(cat "${0%/*}/wrapper.flags") $TUNING "$@""#);
    project.write(
        "first/choices",
        format!("NAME='{name}' FROM={place} EARLY={place}early INCLUDE={place}include\n"),
    );
    project
}

/// Runs a shard in `first`, makes `change` in `tree`, assembles there, and checks the object against a plain
/// compile's. Returns whether the shard's object was reused.
fn round(name: &str, place: &str, tree: &str, change: &str) -> bool {
    let project = project(name, place);
    let outcome = project.sh(&format!(
        "out=$PWD/out; ./build first ramjob run --shard 1/1 --shard-dir $out --
         [ {tree} = first ] || cp -r first {tree}
         (cd {tree}; {change}
         )
         ./build {tree} ramjob run --assemble --shard-dir $out --
         mv {tree}/a.o assembled.o; ./build {tree}; cmp assembled.o {tree}/a.o"
    ));
    outcome.ok().says("compiled 1 of 1").count("reused 1 of 1") == 1
}

#[test]
#[ignore = "needs tests/run"]
fn no_object_is_stale_and_none_is_compiled_again_for_nothing() {
    seeds::run("STALE_RUNS", CHANGES.len() as u64, |seed| {
        let names = select(&["0", "__FILE__", "__builtin_FILE()", "__BASE_FILE__"][..]);
        let choices = (names, select(&["", "$PWD/"][..]), select(&["first", "last"][..]), 2..100u32);
        let (name, place, tree, number) = seeds::draw(seed, choices);
        let change = CHANGES[seed as usize % CHANGES.len()].replace("@N", &number.to_string());
        let embeds_another_path = name != "0" && !place.is_empty() && tree != "first";
        let is_reused = round(name, place, tree, &change);
        assert!(is_reused || !change.is_empty() || embeds_another_path, "{name} {place} {tree}");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn with_all_those_inputs_unchanged_the_object_is_reused_in_another_tree() {
    assert!(round("0", "$PWD/", "last", "") && round("__FILE__", "", "last", ""));
}

#[test]
#[ignore = "needs tests/run"]
fn a_file_that_gcc_finds_without_opening_it_and_a_path_in_lto_code_count_too() {
    for (flags, change, why) in [
        ("", "echo '#define V 2' >other.h; gcc -x c-header other.h -o v.h.gch", "v.h.gch"),
        ("-Bsteps/", "ln -s /bin/true steps/as", "steps/as"),
        ("-flto", "cp -r . ../moved; cd ../moved", "the paths differ"),
    ] {
        let project = harness::project!();
        project.write("tree/v.h", "#define V 1\n").write("tree/steps/.keep", "");
        project.write("tree/a.c", "#include \"v.h\"\nconst char *a(void) { return __builtin_FILE() + V; }\n");
        let run =
            |mode: &str| format!("ramjob run {mode} --shard-dir ../out -- gcc {flags} -c $PWD/a.c -o a.o");
        project
            .sh(&format!("cd tree; {}; {}", run("--shard 1/1"), run("--assemble")))
            .ok()
            .says("reused 1 of 1");
        project.sh(&format!("cd tree; {change}; {}", run("--assemble"))).fails().says(why);
    }
}
