//! Ending a job, large and small.

use std::fs;
use std::process::Command;
use std::time::Duration;

use tracker_tests::{
    Cgroup, CommandExt, Daemon, Judge, Mark, Source, User, json, sh, tracker, wait_until,
};

use crate::crowd::Crowd;
use crate::measure::{Target, median_time, report, rounds, timed};

const PROCESSES: usize = 1000;

pub fn a_thousand_processes() {
    let (daemon, cgroup) = (Daemon::start(Source::Ebpf), Cgroup::new("job"));
    let start = |mark: &Mark| {
        let script = format!(
            "{}; i=0; while [ $i -lt {PROCESSES} ]; do sleep 600 & i=$((i + 1)); done",
            cgroup.enter_command()
        );
        let job = Judge::finished(sh(script).mark(mark));
        let sleeping = || {
            daemon
                .call("processes.list", json!({"marker": mark.json()}))
                .to_string()
                .matches(r#""comm":"sleep""#)
                .count()
        };
        wait_until("all have run their exec", || sleeping() == PROCESSES);
        // A reap first lets its youngest member become 100 ms old, which is not what is timed here.
        std::thread::sleep(Duration::from_millis(150));
        job
    };
    let is_empty = || {
        fs::read_to_string(cgroup.dir.join("cgroup.events"))
            .expect("read the events")
            .contains("populated 0")
    };
    let [reap, kill] = rounds(7, || {
        let mark = Mark::job();
        let job = start(&mark);
        let reap = timed(|| {
            assert_eq!(
                daemon.call("jobs.reap", json!({"marker": mark.json()}))["outcome"],
                "clean"
            )
        });
        assert!(is_empty());
        job.wait_empty();
        let job = start(&Mark::job());
        let kill = timed(|| {
            fs::write(cgroup.dir.join("cgroup.kill"), "1").expect("kill our own cgroup");
            while !is_empty() {
                std::thread::sleep(Duration::from_micros(200));
            }
        });
        job.wait_empty();
        [reap, kill]
    });
    println!("jobs.reap {reap}, cgroup.kill {kill}");
    report(
        "against cgroup.kill",
        &reap.over(&kill),
        "x",
        Target::AtMost(1.25),
    );
}

pub fn run_true() {
    const RUN: [&str; 3] = ["run", "--", "true"];
    let mut crowd = Crowd::new();
    crowd.grow(10_000, "");
    let compare = |what: &str, run: &mut Command, runs: u32, target| {
        let median = |command: &mut Command| median_time(command, runs);
        let [run, timeout] = rounds(7, || {
            [
                median(run),
                median(Command::new("timeout").args(["9", "true"])),
            ]
        });
        println!("tracker run {what} {run}, timeout {timeout}");
        report("against timeout", &run.over(&timeout), "x", target);
    };
    compare(
        "as a user with no daemon",
        tracker(RUN).user(User::nth(0)),
        100,
        Target::AtMost(3.0),
    );
    compare(
        "as root with no daemon",
        &mut tracker(RUN),
        3,
        Target::AtMost(3.0),
    );
    let daemon = Daemon::start(Source::Ebpf);
    compare(
        "with a daemon",
        &mut daemon.tracker(RUN),
        100,
        Target::AtMost(2.0),
    );
}
