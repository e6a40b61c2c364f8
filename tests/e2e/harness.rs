//! The witnesses that other tests rely on can themselves tell right from wrong.

use std::os::unix::process::ExitStatusExt;
use std::panic::catch_unwind;
use std::process::{Command, Stdio};

use tracker_tests::*;

pub fn tests(suite: &mut Suite) {
    suite
        .test(a_stuck_process_holds_its_lock)
        .needs([Need::Root])
        .exclusive();
    suite.test(judge_sees_an_escapee_and_how_it_ends);
    suite.test(judge_kills_what_is_left);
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
    let judge = Judge::finished(&mut sh(ESCAPE));
    let escapee = read_pid("pid");
    drop(judge);
    assert!(!procfs::is_live(escapee));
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

fn supervisor_cleans_up_when_the_runner_dies() {
    let cgroup = Cgroup::new("inner");
    // The inner supervisor takes its cgroups from the name of its directory.
    let inner = scratch(scratch("").file_name().unwrap());
    let script = format!(
        "#!/bin/sh\n{}\nmkdir {dir}/mount && mount -t tmpfs none {dir}/mount\n{ESCAPE}\nsleep 600",
        cgroup.enter_command(),
        dir = inner.display(),
    );
    write_file("test", script);
    Command::new("chmod").args(["+x", "test"]).run().exits(0);
    std::fs::create_dir(&inner).unwrap();
    let mut supervise = fixture(["supervise", inner.to_str().unwrap(), "600", "./test"]);
    let mut judge = Judge::spawn(supervise.stdin(Stdio::piped()));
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
