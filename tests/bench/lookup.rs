//! A job of 10 processes among 1,000 and among 10,000.

use tracker_tests::{Daemon, Mark, Source, bin, json};

use crate::crowd::{Crowd, python_peer};
use crate::measure::Target::{AtLeast, AtMost};
use crate::measure::{Wire, peer_time, report, rounds, timed};

const ROUNDS: usize = 7;
const CALLS: u32 = 5000;

pub fn a_job_among_many() {
    let [python, script] = python_peer("psutil==7.1.0");
    let (daemon, mark, mut crowd) = (Daemon::start(Source::Ebpf), Mark::job(), Crowd::new());
    let (mut wire, job) = (Wire::to(&daemon), json!({"marker": mark.json()}));
    crowd.grow(10, &mark.arg());
    crowd.grow(990, "");
    assert_eq!(daemon.members(&mark).len(), 10);
    let [among_few] = rounds(ROUNDS, || [wire.time("processes.list", &job, CALLS)]);

    crowd.grow(9000, "");
    let psutil = format!(
        "{} {} psutil {} {}",
        python.display(),
        script.display(),
        mark.name,
        mark.value
    );
    let alone = format!(
        "{} ps --socket none --marker {} 2>/dev/null | grep -c sleep",
        bin("tracker").display(),
        mark.arg()
    );
    let [lookup, ping, psutil, scan] = rounds(ROUNDS, || {
        [
            wire.time("processes.list", &job, CALLS),
            wire.time("daemon.ping", &json!({}), CALLS),
            peer_time(&crowd.ask(&psutil), 10),
            timed(|| assert_eq!(crowd.ask(&alone), "10")),
        ]
    });
    println!(
        "look-up {lookup}, among 1,000 {among_few}, ping {ping}, psutil {psutil}, `tracker ps` with no daemon {scan}"
    );
    report(
        "faster than psutil",
        &psutil.over(&lookup),
        "x",
        AtLeast(10_000.0),
    );
    report("against a ping", &lookup.over(&ping), "x", AtMost(1.5));
    report(
        "among 10,000 against 1,000",
        &lookup.over(&among_few),
        "x",
        AtMost(1.2),
    );
    report(
        "procfs source faster than psutil",
        &psutil.over(&scan),
        "x",
        AtLeast(4.0),
    );
}
