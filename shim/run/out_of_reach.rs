//! Noticing that a build hands its work to a server that was running before the build began. ramjob cannot
//! schedule such a server's processes, so the summary says what to change.

use std::collections::BTreeSet;
use std::ffi::OsString;

use platform::files::name_of;
use platform::process::ProcessInfo;

use crate::context::variables;

struct ServerKind {
    /// Whether a command's words, each without its directory, are those of a client that asks for a build.
    is_client: fn(&[&str]) -> bool,
    /// Whether the words are those of the server. A server that the build has started is within reach.
    is_server: fn(&[&str]) -> bool,
    warning: &'static str,
}

const KINDS: [ServerKind; 5] = [
    ServerKind {
        // Only an explicit switch overrides `platform::msvc::disable_node_reuse`, and only `/m` uses nodes.
        is_client: |words| {
            words[0].eq_ignore_ascii_case("msbuild")
                && has_switch(words, &["nr:true", "nodereuse:true"])
                && has_switch(words, &["m", "maxcpucount"])
        },
        is_server: |words| words[0].eq_ignore_ascii_case("msbuild") && has_switch(words, &["nodemode"]),
        warning: "MSBuild was told to reuse the nodes of an earlier build, whose compiles are not scheduled; \
            remove /nodeReuse:true",
    },
    ServerKind {
        is_client: |words| {
            words[0].starts_with("bazel")
                && has(words, &["build", "test", "run"])
                && !has(words, &["--batch"])
        },
        is_server: |words| words.contains(&"A-server.jar"),
        warning: "this build started no Bazel server, and the work of an earlier one is not scheduled; run \
            `bazel shutdown` first",
    },
    ServerKind {
        is_client: |words| {
            let launchers = ["org.gradle.wrapper.GradleWrapperMain", "org.gradle.launcher.GradleMain"];
            let is_launcher = |word: &&str| word.starts_with("gradle-") && word.ends_with(".jar");
            let is_gradle = ["gradle", "gradlew"].contains(&words[0])
                || (words[0] == "java" && (has(words, &launchers) || words.iter().any(is_launcher)));
            is_gradle && !has(words, &["--no-daemon", "--stop", "--status", "--version"])
        },
        is_server: |words| words.contains(&"org.gradle.launcher.daemon.bootstrap.GradleDaemon"),
        warning: "this build started no Gradle daemon, and the work of an earlier one is not scheduled; pass \
            --no-daemon to gradle",
    },
    ServerKind {
        is_client: |words| {
            ["docker", "docker-compose", "buildctl"].contains(&words[0])
                && has(words, &["build", "bake", "run", "exec", "up"])
        },
        is_server: |_| false,
        warning: "Docker's daemon does its work outside this build, so that was not scheduled; install ramjob in \
            the image, and put `ramjob run --` in front of the command there",
    },
    ServerKind {
        is_client: |words| words[0] == "sccache" && has(words, &["-c", "--crate-name"]),
        is_server: |words| words == ["sccache"],
        warning: "sccache bypassed the shims, and its server was already running, so its compiles were not \
            scheduled; call it as `ramjob sccache`",
    },
];

/// The beginnings of the names of those clients and servers. The arguments of other processes need not be
/// read.
const NAMES: [&str; 7] = ["msbuild", "sccache", "bazel", "gradle", "java", "docker", "buildctl"];

fn has(words: &[&str], wanted: &[&str]) -> bool {
    words.iter().any(|word| wanted.contains(word))
}

/// Whether `words` have one of MSBuild's switches, in any letter case, and perhaps with a further `:VALUE`.
fn has_switch(words: &[&str], wanted: &[&str]) -> bool {
    words.iter().map(|word| word.trim_start_matches('-').to_lowercase()).any(|word| {
        wanted.contains(&&*word) || word.split_once(':').is_some_and(|(name, _)| wanted.contains(&name))
    })
}

/// The kinds of clients and of servers that have been seen among the build's processes, as indexes into
/// [`KINDS`].
#[derive(Default)]
pub struct OutsideServers {
    clients: BTreeSet<usize>,
    own_servers: BTreeSet<usize>,
}

impl OutsideServers {
    pub fn look_at(&mut self, info: &ProcessInfo) {
        // A client that a shim has started is scheduled already, or is only a probe.
        let is_granted = || info.process.pid.initial_variable(variables::INSIDE).is_some();
        if NAMES.iter().any(|name| info.name.starts_with(name)) && !is_granted() {
            let words = info.process.pid.arguments();
            // A script's first word is its interpreter.
            let is_script = words.get(1).is_some_and(|word| name_of(word) == info.name);
            self.look_at_command(&words[is_script.into()..]);
        }
    }

    pub fn look_at_command(&mut self, words: &[OsString]) {
        let words: Vec<_> = words.iter().map(name_of).collect();
        for (at, kind) in KINDS.iter().enumerate().filter(|_| !words.is_empty()) {
            self.clients.extend((kind.is_client)(&words).then_some(at));
            self.own_servers.extend((kind.is_server)(&words).then_some(at));
        }
    }

    /// A warning for each kind of client whose server was not seen in the build.
    pub fn warnings(&self) -> impl Iterator<Item = &'static str> {
        self.clients.difference(&self.own_servers).map(|&at| KINDS[at].warning)
    }
}
