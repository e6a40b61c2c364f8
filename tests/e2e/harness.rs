//! The witnesses that other tests rely on can themselves tell right from wrong.

use std::os::unix::process::ExitStatusExt;
use std::panic::catch_unwind;
use std::path::PathBuf;
use std::process::Stdio;

use tracker_tests::*;

pub fn tests(suite: &mut Suite) {
    suite
        .test(a_stuck_process_holds_its_lock)
        .needs([Need::Root])
        .exclusive();
    suite.test(judge_sees_an_escapee_and_how_it_ends);
    suite.test(judge_kills_what_is_left);
    suite.test(judge_collects_a_zombie_unasked);
    suite.test(supervisor_passes_on_no_ignored_signal);
    suite.test(bystander_notices_a_signal).needs([Need::Root]);
    suite
        .test(other_users_can_run_the_binaries)
        .needs([Need::Root]);
    suite
        .test(supervisor_cleans_up_when_the_runner_dies)
        .needs([Need::Cgroups]);
}

const ESCAPE: &str = "(setsid fixture idle --ready pid &)";

fn judge_sees_an_escapee_and_how_it_ends() {
    let judge = Judge::finished(&mut sh(ESCAPE));
    let escapee = read_pid("pid");
    assert_eq!(judge.left(), [escapee]);
    assert!(!judge.is_empty());
    judge.signal(escapee, Signal::TERM);
    assert_eq!(judge.wait_pid(escapee).signal(), Some(libc::SIGTERM));
    judge.assert_empty();
}

fn judge_kills_what_is_left() {
    let other = Judge::idle(&Mark::job());
    let judge = Judge::finished(&mut sh(ESCAPE));
    let escapee = read_pid("pid");
    drop(judge);
    assert!(!procfs::is_live(escapee) && !other.is_empty());
}

fn judge_collects_a_zombie_unasked() {
    let judge = Judge::finished(&mut sh(ESCAPE));
    let escapee = read_pid("pid");
    judge.signal(escapee, Signal::TERM);
    wait_until("the pid is free", || procfs::stat(escapee).is_none());
}

fn bystander_notices_a_signal() {
    let bystander = wait_for("a free pid", || {
        Bystander::at(Judge::finished(&mut sh(":")).pid())
    });
    assert!(Bystander::at(bystander.pid()).is_none());
    bystander.assert_untouched();
    procfs::signal_own(bystander.pid(), Signal::TERM);
    assert!(catch_unwind(|| bystander.assert_untouched()).is_err());
}

fn other_users_can_run_the_binaries() {
    let user = User::nth(0);
    let output = Judge::capture(sh("tracker --version >&2 && id -u").user(user))
        .output()
        .exits(0);
    assert_eq!(output.stdout, format!("{}\n", user.0));
}

/// A second supervisor, started after `prelude`, and its directory. `script` is its test.
fn supervise(prelude: &str, script: &str) -> (Judge, PathBuf) {
    // It takes its cgroups from the name of its directory.
    let inner = scratch(scratch("").file_name().unwrap());
    std::fs::create_dir(&inner).unwrap();
    write_file("test", format!("#!/bin/sh\n{script}"));
    let mut runner = sh(format!(
        "chmod +x test; {prelude}\nexec fixture supervise $INNER 600 ./test"
    ));
    let judge = Judge::spawn(runner.env("INNER", &inner).stdin(Stdio::piped()));
    (judge, inner)
}

fn supervisor_passes_on_no_ignored_signal() {
    let script = "echo $$ > pid; exec sleep 600";
    let (_judge, _) = supervise("trap '' HUP INT TERM USR2 PIPE", script);
    let ignored = procfs::status(read_pid("pid"), "SigIgn").unwrap();
    // The C library keeps the signals after the first 31 for itself.
    assert_eq!(u64::from_str_radix(&ignored, 16).unwrap() & 0x7fff_ffff, 0);
}

fn supervisor_cleans_up_when_the_runner_dies() {
    let cgroup = Cgroup::new("inner");
    let script = format!(
        "{}\nmkdir $INNER/mount && mount -t tmpfs none $INNER/mount\n{ESCAPE}\nsleep 600",
        cgroup.enter_command(),
    );
    let (mut judge, inner) = supervise("", &script);
    read_pid("pid");

    judge.stdin = None;
    judge.wait();
    judge.assert_empty();
    assert!(!inner.exists() && !cgroup.dir.exists());
}

fn a_stuck_process_holds_its_lock() {
    let stuck = Stuck::start(&Mark::job());
    let pid = stuck.pid();
    assert!(stuck.hangs());
    drop(stuck);
    assert!(!procfs::is_live(pid));
}
