//! A shard changes and removes only the files that it has made, and succeeds only if it has done its share.

use harness::{Project, wait_until};
use nix::sys::signal::Signal;

use crate::farm::{self, Farm};

/// A script that lists each file and link under `~/prefix`, with its content, mode and date.
const STOCK: &str =
    "cd ~/prefix; find . -type l -printf '%p %l\\n' -o -type f -printf '%m %T@ ' -exec cksum {} \\; | sort";

/// A project that has been built, and that the script `install` has put in `~/prefix`. No command line names that
/// directory, so only the watcher can find it.
fn installed(install: &str) -> Project {
    let project = farm::project();
    project.script("origin/install", &format!("set -e; make -s; to=$HOME/prefix; mkdir -p $to\n{install}"));
    project.on("earlier", "./install").ok();
    project
}

#[test]
#[ignore = "needs tests/run"]
fn what_was_installed_or_packed_before_is_there_afterwards_however_the_build_replaces_it() {
    let project = installed(
        "cp libf.so $to/copied.so
         ln -f $to/copied.so $to/same-file.so
         install -s app $to/stripped
         cp libf.so $to/draft && mv $to/draft $to/renamed.so
         cat libf.so >$to/written.so
         cp libf.so $to/libf.so.$$ && ln -sf libf.so.$$ $to/libf.so
         ar rc $to/vendor.a f?.o
         tar cf $to/plain.tar app
         tar czf $to/packed.tgz libf.so
         tar cf - libf.so | xz >$to/sealed.txz
         python3 -m zipfile -c $to/nested.zip $to/packed.tgz
         (echo '#!/bin/sh'; tar cz libf.so) >$to/installer.run
         gzip <libf.so | base64 >draft; mv draft $to/encoded
         cat libf.so | tr a-z b-za | cat >$to/unknown-format
         cp libf.so $to/linked.so; [ -e $to/other-name.so ] || ln $to/linked.so $to/other-name.so
         mkdir $to/new && cp app $to/new
         [ ! -e $to/bin ] || mv $to/bin $HOME/aside; mv $to/new $to/bin
         mkdir $to/stage && cp app $to/stage && mv $to/stage $to/release-$$
         strip $to/release-$$/app",
    );
    project.sh("echo 'int only_copy;' | gcc -x c -c - -o blob.o; ar rc ~/prefix/vendor.a blob.o").ok();
    let before = project.sh(STOCK).stdout;
    project.shard(1, 2, "./install").ok();
    assert_eq!(project.sh(STOCK).ok().stdout, before);
    assert_eq!(
        project.sh("ls out/shard-1-of-2").stdout,
        "log.jsonl\nmanifest.jsonl\nobjects\nprofile.jsonl\n"
    );
}

#[test]
#[ignore = "needs tests/run"]
fn a_new_package_goes_if_it_contains_a_placeholder_and_stays_if_it_does_not() {
    let project = farm::project();
    let pack = "make -s; tar czf binary.tgz app; tar cJf binary.txz app; xz -k app; mv app.xz dated.txz; tar czf source.tgz src; strings app >log";
    project.script("origin/pack", pack).shard(1, 2, "./pack").ok();
    assert_eq!(project.sh("cd m1/deeper; ls *.t?z log").stdout, "log\nsource.tgz\n");
}

#[test]
#[ignore = "needs tests/run"]
fn an_earlier_build_in_the_tree_is_put_back_and_is_not_taken_to_be_up_to_date() {
    let project = farm::project();
    let script = "ninja >&2; sed -i 's/gcc $$CFLAGS/gcc -Dreturn=return-/' build.ninja
        ramjob run --shard 1/2 -- ninja >&2; ./app; ninja >&2; ./app";
    assert_eq!(project.on("m", script).ok().stdout, "210\n-210\n");
}

#[test]
#[ignore = "needs tests/run"]
fn a_shard_gets_to_its_last_file_past_strip_objcopy_and_ar() {
    let project = farm::project();
    project.write("origin/src/late1.c", "int late1;").write("origin/src/late2.c", "int late2;");
    let steps =
        "set -e; make -s; strip app libf.so; strip -g f?.o; objcopy app copy; ar rc all.a f?.o; ranlib all.a
        ./copy; make -s late1.o late2.o";
    project.script("origin/steps", steps);
    for index in 1..=2 {
        project.shard(index, 2, "./steps").ok().says(farm::SUM);
    }
    project.assemble("", "./steps").ok().says("reused 9 of 9");
}

#[test]
#[ignore = "needs tests/run"]
fn a_killed_shard_is_cleared_up_after() {
    let project = installed("cp libf.so app $to; ar rc $to/vendor.a f?.o");
    let before = project.sh(STOCK).stdout;
    let shard = project
        .start("cd origin; exec ramjob run --shard 1/2 -- sh -c './install; touch done; exec sleep 600'");
    wait_until("the shard has installed", || project.path("origin/done").exists());
    assert_ne!(project.sh(STOCK).stdout, before);
    shard.signal_group(Signal::SIGKILL);
    shard.finish().fails();
    wait_until("its journal is gone", || !project.path("origin/ramjob-shards/shard-1-of-2/undo").exists());
    assert_eq!(project.sh(STOCK).stdout, before);
    assert_eq!(project.sh("cd origin; make >&2; ./app").ok().stdout, farm::SUM);
}

/// A script that starts a daemon. The daemon copies a file once `~/go` exists.
const DAEMON: &str = "setsid sh -c 'touch ~/up; until [ -e ~/go ]; do sleep 0.05; done; cat src/f1.c >~/draft; \
    mv ~/draft ~/read' >/dev/null 2>&1 & until [ -e ~/up ]; do sleep 0.05; done";

#[track_caller]
fn daemon_still_works(project: &Project) {
    project.sh("touch ~/go").ok();
    wait_until("the daemon has read its file", || project.outside("home/read").exists());
    project.sh("cmp ~/read origin/src/f1.c").ok();
}

#[test]
#[ignore = "needs tests/run"]
fn a_daemon_that_the_build_has_started_can_still_open_files_afterwards() {
    let project = farm::project();
    project.script("origin/steps", &format!("make -s; {DAEMON}")).shard(1, 2, "./steps").ok();
    daemon_still_works(&project);
}

#[test]
#[ignore = "needs tests/run"]
fn when_the_supervisor_alone_is_killed_the_build_changes_no_more_files_and_its_daemon_lives_on() {
    let project = farm::project();
    // The loop is always in an `open`, so that the kill is likely to leave a call unanswered.
    let steps = format!(
        "make -s; {DAEMON}; touch ready
         while [ ! -e ~/go ]; do true >>busy; done 2>/dev/null; true >late || echo refused"
    );
    project.script("origin/steps", &steps);
    let shard = project.start("cd origin; exec ramjob run --shard 1/2 -- sh -c './steps; true' >../said");
    wait_until("the build is in its loop", || project.path("origin/busy").exists());
    shard.signal(Signal::SIGKILL);
    wait_until("its journal is gone", || !project.path("origin/ramjob-shards/shard-1-of-2/undo").exists());
    daemon_still_works(&project);
    wait_until("the build has been refused", || project.read("said").contains("refused"));
    shard.finish().exits(137);
    project.sh("cd origin; test ! -e late; test ! -e libf.so").ok();
}

#[test]
#[ignore = "needs tests/run"]
fn a_shard_that_cannot_watch_says_why_and_goes_on() {
    let project = farm::project();
    // The kernel allows a process one seccomp listener, and a daemon keeps the listener of the shard that started
    // it.
    let later = "until [ -e ~/go ]; do sleep 0.05; done
        shard='ramjob run --shard 1/1 -- gcc -c -Iinclude src/f1.c'
        $shard 2>~/by-default; RAMJOB_SHARD_WATCH=1 $shard 2>~/insisting; touch ~/done";
    let steps = "make -s; env -i PATH=$PATH HOME=$HOME TMPDIR=$TMPDIR setsid -f ./later >/dev/null 2>&1";
    project.script("origin/later", later).script("origin/steps", steps).shard(1, 2, "./steps").ok();
    project.sh("touch ~/go").ok();
    wait_until("the daemon has run its shards", || project.outside("home/done").exists());
    project.sh("cat ~/by-default").says("another program is watching").says("compiled 1 of 1");
    project.sh("cat ~/insisting").says("unset shard_watch").never_says("compiled 1 of 1");
}

#[test]
#[ignore = "needs tests/run"]
fn an_ordinary_user_is_watched_too_and_is_told_why_a_program_got_no_privileges() {
    let project = farm::project();
    let script = "cp -L $(which ramjob) .; echo earlier >installed; chown -R 65534 .; chmod 755 .. ../..
        cp /usr/bin/id as-root; chmod 4755 as-root; touch private; chmod 600 private
        as_nobody() { setpriv --reuid 65534 --regid 65534 --clear-groups env -i PATH=/usr/bin:/bin \"$@\"; }
        steps='make -s; cp libf.so installed; rm -f private; ./as-root -u'
        as_nobody ./ramjob run --shard 1/2 -- sh -c \"$steps\"; cat installed; test ! -e private
        as_nobody RAMJOB_SHARD_WATCH=0 ./ramjob run --shard 1/2 -- sh -c 'make -s; ./as-root -u'";
    let outcome = project.on("m", script);
    assert_eq!(outcome.ok().stdout, "65534\nearlier\n0\n");
    assert_eq!(outcome.count("as-root ran without privileges"), 1);
}

#[test]
#[ignore = "needs tests/run"]
fn a_wheel_that_was_refused_its_library_is_not_left_behind() {
    let project = farm::project();
    let pack = "make -s; for wheel in old new; do python3 -m zipfile -c $wheel.whl Makefile libf.so; done";
    project.script("origin/pack", pack).write("origin/old.whl", "earlier").shard(1, 2, "./pack").ok();
    assert_eq!(project.sh("cd m1/deeper; test ! -e new.whl; cat old.whl").ok().stdout, "earlier");
}

#[test]
#[ignore = "needs tests/run"]
fn where_nothing_watches_a_file_that_was_there_is_not_removed_and_the_shard_fails() {
    let mut project = farm::project();
    project.env("RAMJOB_SHARD_WATCH", "0");
    let script = "gcc -x c -c /dev/null -o blob.o; ar rc vendor.a blob.o; sleep 0.05
        ramjob run --shard 1/2 -- sh -c 'make -s; tar czf new.tgz app; ar rc vendor.a f?.o'";
    project.on("m", script).fails().says("has written placeholders into").says("vendor.a");
    project.sh("ar t m/vendor.a; test ! -e m/new.tgz").ok().says("blob.o");
}

#[test]
#[ignore = "needs tests/run"]
fn a_good_shard_is_reported_as_one_though_its_command_has_failed() {
    let project = farm::project();
    project.script("origin/steps", "ninja && cp app copy && false");
    let script = "ramjob run --shard 1/2 --gate --report-json report.json -- ./steps; ramjob report --list";
    project.on("m", &format!("export RAMJOB_GATE_AVAILABLE=1M; {script}")).ok().says("succeeded");
}

#[test]
#[ignore = "needs tests/run"]
fn an_install_that_stops_at_a_placeholder_loses_nothing_and_is_no_failure_if_all_is_compiled() {
    let project = installed(
        "rm -rf $to; mkdir $to; cp libf.so $to
         python3 -c \"import ctypes; ctypes.CDLL('$to/libf.so')\"
         cp Makefile $to",
    );
    let before = project.sh(STOCK).stdout;
    project.shard(1, 2, "./install").ok().says("left out by a shard");
    assert_eq!(project.sh(STOCK).stdout, before);
    project.shard(1, 2, "sh -c 'rm -r ~/prefix; make -s; install -D libf.so ~/prefix/new.so'").ok();
    assert_eq!(project.sh(STOCK).stdout, before);
    project.write("origin/src/later.c", "").shard(1, 2, "./install").fails().says("wrote no manifest");
}

#[test]
#[ignore = "needs tests/run"]
fn an_interrupted_shard_fails_although_its_exit_status_could_come_from_a_placeholder() {
    let project = farm::project();
    // As pip does, the script exits with 1 on a signal. Without the signal, that would pass for a good shard.
    let steps = "trap 'exit 1' TERM; ninja; cp app copy; touch ready
        while true; do sleep 0.05; done; gcc -Iinclude -c src/f1.c -o late.o";
    project.script("origin/steps", steps);
    let shard = project.start("cd origin; exec ramjob run --shard 1/2 -- ./steps");
    wait_until("the build is between two compiles", || project.path("origin/ready").exists());
    shard.signal(Signal::SIGTERM);
    shard.finish().exits(1).says("wrote no manifest: it was interrupted");
    project.sh("cd origin; test ! -e copy; test ! -e ramjob-shards/shard-1-of-2/manifest.jsonl").ok();
}

#[test]
#[ignore = "needs tests/run"]
fn an_interrupted_shard_with_compiles_left_fails_although_its_command_exits_with_0() {
    let project = farm::project();
    let slow_gcc =
        r#"case "$*" in *src/*.c*) touch ~/compiling; exec sleep 600;; esac; exec /usr/bin/gcc "$@""#;
    project.script("../bin/gcc", slow_gcc).script("origin/steps", "trap 'exit 0' TERM; ninja || true");
    let shard = project.start("cd origin; exec ramjob run --shard 1/1 -- ./steps");
    wait_until("a compile has begun", || project.outside("home/compiling").exists());
    shard.signal_group(Signal::SIGTERM);
    shard.finish().exits(1).says("wrote no manifest: it was interrupted");
}

#[test]
#[ignore = "needs tests/run"]
fn a_shard_that_stops_before_a_later_build_of_its_command_fails() {
    let project = farm::project();
    let command = "sh -c 'ninja && cp app copy && false && make'";
    project.shard(1, 2, command).fails().says("before it ran make");
}
