//! What processes do while a new agent takes in the process table.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use tracker_tests::*;

use crate::currency::assert_index_equals_the_process_table;

pub fn tests(suite: &mut Suite) {
    suite
        .test(races_with_running_processes)
        .needs([Need::Bpf])
        .exclusive();
    suite
        .test(an_exec_between_reading_and_recording_counts)
        .needs([Need::Bpf, Need::Root])
        .exclusive();
}

fn races_with_running_processes() {
    for _ in 0..3 {
        let mark = Mark::job();
        let storm = Storm::start(1_000_000);
        let script =
            "for i in $(seq 1000); do [ -e started ] && break; sleep 600 & sleep 0.005; done";
        let job = Judge::spawn(sh(script).mark(&mark));
        let agent = Agent::start(Source::Ebpf);
        let started = write_file("started", "");
        job.wait();
        storm.stop();
        assert_eq!(agent.members(&mark), job.left());
        assert_index_equals_the_process_table(&agent);
        fs::remove_file(started).unwrap();
    }
}

/// A read that hangs holds the agent after it has read the others, and before it records them.
fn an_exec_between_reading_and_recording_counts() {
    let (old, new) = (Mark::job(), Mark::job());
    let joining = format!(
        "{} exec sh -c 'echo $$ > joined; read go; unset TRACKER_JOB; fixture idle --ready child & wait'",
        new.arg()
    );
    let [mut ends, mut kept, mut joins] = [
        "exec true",
        "TRACKER_KEEP=1 exec fixture idle --ready kept",
        &joining,
    ]
    .map(|script| {
        let ready = fresh();
        let mut shell = sh(&format!("echo $$ > {ready}; read go; {script}"));
        let judge = Judge::spawn(shell.mark(&old).stdin(Stdio::piped()));
        read_pid(ready);
        judge
    });
    let go = |judge: &mut Judge| judge.stdin.as_mut().unwrap().write_all(b"\n").unwrap();

    let stuck = Stuck::start(&Mark::job());
    let agent = Agent::with(Source::Ebpf).prepare();
    let daemon = Judge::spawn(&mut agent.command());
    wait_until("the agent waits for that read alone", || {
        readers(daemon.pid()) == ['D'] && stuck.hangs() && readers(daemon.pid()) == ['D']
    });
    [&mut ends, &mut kept, &mut joins].map(go);
    ends.wait();
    read_pid("kept");
    read_pid("joined");
    drop(stuck);
    wait_until("the agent listens", || {
        Client::connect(&agent.socket(), Framing::Lines).is_ok()
    });

    assert_eq!(agent.members(&new), [joins.pid()]);
    go(&mut joins);
    read_pid("child");
    assert_eq!(agent.members(&new), joins.left());
    let report = agent.reap(&old).exits(0).json();
    assert_eq!(reasons(&report["spared"]), [(kept.pid(), "kept")]);
    joins.assert_empty();
    assert_index_equals_the_process_table(&agent);
}

/// The states of the threads on which an agent reads other processes.
fn readers(agent: u32) -> Vec<char> {
    let threads = fs::read_dir(format!("/proc/{agent}/task")).unwrap();
    let state = |thread: fs::DirEntry| {
        let stat = fs::read_to_string(thread.path().join("stat")).ok()?;
        stat.split_once("(reader) ")?.1.chars().next()
    };
    threads.flatten().filter_map(state).collect()
}
