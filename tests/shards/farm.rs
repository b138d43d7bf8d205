//! A small C project, copies of it that stand for machines, and a gcc that logs what it really compiles.

use std::fs;

use harness::{Outcome, Project};

pub const SOURCES: [&str; 7] = ["f1.c", "f2.c", "f3.c", "f4.c", "f5.c", "f6.c", "main.c"];
/// What the program prints: the numbers from 1 to 6, times `SCALE`.
pub const SUM: &str = "210\n";

/// The project is in the directory `origin`, and has both a makefile and a ninja file. It builds the program `app`.
pub fn project() -> Project {
    let project = harness::project!();
    project.script("../bin/gcc", r#"echo "$*" >>"$HOME/calls"; exec /usr/bin/gcc "$@""#);
    project.write("origin/include/scale.h", "#define SCALE 10\n");
    let (mut main, mut ninja) = (String::new(), String::new());
    for n in 1..=6 {
        let code = format!("#include <scale.h>\nint f{n}(void) {{ return {n} * SCALE; }}\n");
        project.write(&format!("origin/src/f{n}.c"), code);
        main += &format!("int f{n}(void);\n");
        ninja += &format!("build f{n}.o: cc src/f{n}.c\n");
    }
    main += "#include <stdio.h>\nint main(void) { printf(\"%d\\n\", f1() + f2() + f3() + f4() + f5() + f6()); }\n";
    project.write("origin/src/main.c", main);
    project.write(
        "origin/build.ninja",
        format!(
            "rule cc
  command = gcc $$CFLAGS -I$$PWD/include -MMD -MF $out.d -c $in -o $out
  depfile = $out.d
  deps = gcc
rule ar
  command = rm -f $out && ar qcs $out $in
rule link
  command = gcc $in -o $out
{ninja}build main.o: cc src/main.c
build libf.a: ar f1.o f2.o f3.o f4.o f5.o f6.o
build app: link main.o libf.a
"
        ),
    );
    project.write(
        "origin/Makefile",
        "app: main.o libf.so
\tgcc main.o -L. -lf -Wl,-rpath,$(CURDIR) -o $@
libf.so: f1.o f2.o f3.o f4.o f5.o f6.o
\tgcc -shared $^ -o $@
%.o: src/%.c
\tgcc $(CFLAGS) -fPIC -I$(CURDIR)/include -MMD -MP -c $< -o $@
-include *.d
",
    );
    project
}

pub trait Farm {
    /// Runs `script` in a fresh copy of `origin` called `machine`, with a history of its own. `$OUT` is the shard
    /// directory.
    fn on(&self, machine: &str, script: &str) -> Outcome;

    /// Runs one shard. Each shard's directory is at another depth, so that relative paths differ too.
    fn shard(&self, index: u32, count: u32, command: &str) -> Outcome {
        let machine = format!("m{index}{}", "/deeper".repeat(index as usize));
        self.on(&machine, &format!("ramjob run --shard {index}/{count} --shard-dir \"$OUT\" -- {command}"))
    }

    #[track_caller]
    fn shards(&self, count: u32, command: &str) {
        (1..=count).for_each(|index| _ = self.shard(index, count, command).ok());
    }

    /// Runs the assembly in the directory `last`, after the script `prepare` has run there.
    fn assemble(&self, prepare: &str, command: &str) -> Outcome {
        self.on("last", &format!("{prepare}\nramjob run --assemble --shard-dir \"$OUT\" -- {command}"))
    }

    /// The file names of the project's sources that gcc has made objects of since the last call, sorted.
    fn compiled(&self) -> Vec<String>;
}

impl Farm for Project {
    fn on(&self, machine: &str, script: &str) -> Outcome {
        self.sh(&format!(
            "export OUT=$PWD/out RAMJOB_STATE_DIR=$(mktemp -d)
             rm -rf '{machine}'; mkdir -p '{machine}'; cp -r origin/. '{machine}'; cd '{machine}'
             {script}"
        ))
    }

    fn compiled(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.outside("home/calls")).unwrap_or_default();
        fs::write(self.outside("home/calls"), "").unwrap();
        let compiles = calls
            .lines()
            .filter(|call| call.split(' ').any(|word| word == "-c") && !call.contains("-fsyntax-only"));
        let sources = compiles
            .flat_map(|call| call.split(' '))
            .filter(|word| word.contains("src/") && word.ends_with(".c"));
        let mut names: Vec<_> = sources.map(|path| path.rsplit('/').next().unwrap().to_owned()).collect();
        names.sort();
        names
    }
}

/// The text of a profile in which each source took the given number of seconds.
pub fn profile(seconds: &[(&str, u32)]) -> String {
    let row = |(source, seconds): &(&str, u32)| {
        format!(
            r#"{{"source":"{source}","kind":"compile","compiler":"gcc 12.2.0","flags":"","source_size":1,"phases":[{{"tool":"cc1","ms":{seconds}000,"mib":[{seconds}]}}]}}"#
        ) + "\n"
    };
    "{\"ramjob_profile\":1}\n".to_owned() + &seconds.iter().map(row).collect::<String>()
}
