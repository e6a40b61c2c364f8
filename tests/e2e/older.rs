//! Processes that are older than the agent or than a marker, and what they do while they are read.
//!
//! A read that hangs holds the agent after it has read the others, and before it records them.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use tracker_tests::*;

use crate::currency::assert_index_equals_the_process_table;
use crate::policies::policy;

pub fn tests(suite: &mut Suite) {
    suite
        .test(start_up_races_with_running_processes)
        .needs([Need::Bpf])
        .exclusive();
    suite
        .test(a_new_marker_is_inherited_with_its_keeps)
        .needs([Need::Bpf]);
    suite
        .test(adopting_across_a_restart_claims_no_lineage)
        .needs([Need::Bpf]);
    suite
        .test(a_new_marker_catches_a_process_that_hops_pids)
        .needs([Need::Bpf]);
    suite
        .test(a_new_marker_displaces_no_mark)
        .needs([Need::Bpf]);
    suite
        .test(a_reload_forgets_no_keep)
        .needs([Need::Bpf, Need::Program("perl")]);
    let hanging = [Need::Bpf, Need::File("/dev/fuse")];
    suite
        .test(an_exec_during_start_up_counts)
        .needs(hanging)
        .exclusive();
    suite
        .test(a_fork_or_exec_during_a_reload_counts)
        .needs(hanging)
        .exclusive();
    suite
        .test(what_a_reload_could_not_read_stays_unknown)
        .needs(hanging)
        .exclusive();
}

fn start_up_races_with_running_processes() {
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

/// A marked shell that runs `script` on [`go`]. `$IDLE FILE` idles with an empty environment.
fn waiting(mark: &Mark, script: &str) -> Judge {
    let (ready, fixture) = (fresh(), bin("fixture"));
    let mut shell = sh(format!("echo $$ > {ready}; read go; {script}"));
    shell.env("IDLE", format!("env -i {} idle --ready", fixture.display()));
    let judge = Judge::spawn(shell.mark(mark).stdin(Stdio::piped()));
    read_pid(ready);
    judge
}

fn go(shell: &Judge) {
    shell.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
}

fn wait_until_held(agent: u32, by: &Stuck) {
    let readers = || -> Vec<char> {
        let threads = fs::read_dir(format!("/proc/{agent}/task")).unwrap();
        let state = |thread: fs::DirEntry| {
            let stat = fs::read_to_string(thread.path().join("stat")).ok()?;
            stat.split_once("(reader) ")?.1.chars().next()
        };
        threads.flatten().filter_map(state).collect()
    };
    wait_until("the agent waits for that read alone", || {
        readers() == ['D'] && by.hangs() && readers() == ['D']
    });
}

fn reload(agent: &Agent, mark: &Mark, keys: &str) {
    agent.write_config(&policy(mark, keys));
    agent.signal(Signal::HUP);
}

fn wait_until_followed(agent: &Agent, mark: &Mark) {
    wait_until("the marker is followed", || {
        let markers = agent.call("daemon.status", json!({}))["markers"].take();
        markers.as_array().unwrap().contains(&json!(mark.name))
    });
}

/// Reaps the job, and asserts that only the processes that wrote the files `kept` are left.
#[track_caller]
fn assert_reap_leaves(agent: &Agent, mark: &Mark, shells: &[Judge], kept: &[&str]) {
    let mut kept: Vec<u32> = kept.iter().map(read_pid).collect();
    kept.sort_unstable();
    assert_eq!(pids(&agent.reap(mark).exits(0).json()["spared"]), kept);
    let mut left: Vec<u32> = shells.iter().flat_map(Judge::left).collect();
    left.sort_unstable();
    assert_eq!(left, kept);
}

fn an_exec_during_start_up_counts() {
    let (old, new) = (Mark::job(), Mark::job());
    let runner = Mark::of("RUNNER_TRACKING_ID");
    let joining = "exec sh -c 'echo $$ > joined; read go; unset TRACKER_JOB; $IDLE child & wait'";
    let shells = [
        &format!("{} {joining}", new.arg()),
        "exec true",
        "TRACKER_KEEP=1 exec fixture idle --ready kept",
        "TRACKER_KEEP=1 exec $IDLE kept-and-cleared",
    ]
    .map(|script| waiting(&old, script));
    let released = [waiting(
        &runner,
        &format!(
            "{} exec fixture idle --ready released",
            Mark::of(&runner.name).arg()
        ),
    )];

    let stuck = Stuck::start(&Mark::job());
    let agent = Agent::with(Source::Ebpf).prepare();
    let daemon = Judge::spawn(&mut agent.command());
    wait_until_held(daemon.pid(), &stuck);
    shells.iter().chain(&released).for_each(go);
    let [joins, ends, ..] = &shells;
    ends.wait();
    for file in ["joined", "kept", "kept-and-cleared", "released"] {
        read_pid(file);
    }
    drop(stuck);
    wait_until("the agent listens", || {
        Client::connect(&agent.socket(), Framing::Lines).is_ok()
    });

    assert_eq!(agent.members(&new), [joins.pid()]);
    go(joins);
    read_pid("child");
    assert_eq!(agent.members(&new), joins.left());
    assert_reap_leaves(&agent, &old, &shells, &["kept", "kept-and-cleared"]);
    assert_reap_leaves(&agent, &runner, &released, &["released"]);
    assert_index_equals_the_process_table(&agent);
}

fn a_new_marker_is_inherited_with_its_keeps() {
    let (agent, mark) = (Agent::start(Source::Ebpf), Mark::private());
    let shells = [
        "$IDLE cleared & wait",
        "env -i STAY=1 $(command -v fixture) idle --ready stays & wait",
        "TRACKER_KEEP=1 exec sh -c 'echo $$ > kept; $IDLE heir & wait'",
    ]
    .map(|script| waiting(&mark, script));
    shells.iter().for_each(go);
    for file in ["cleared", "stays", "heir"] {
        read_pid(file);
    }
    reload(&agent, &mark, "keep = ['STAY=1']");
    wait_until_followed(&agent, &mark);
    assert_reap_leaves(&agent, &mark, &shells, &["stays", "kept", "heir"]);
}

fn a_fork_or_exec_during_a_reload_counts() {
    let (agent, mark) = (Agent::start(Source::Ebpf), Mark::private());
    let changed = Mark::of(&mark.name);
    let shells = [
        "exec 3<&0; (echo $$ > forked; read go <&3) & wait",
        "exec 3<&0; ( (echo $$ > orphaned; read go <&3) & )",
        &format!("{} exec fixture idle --ready released", changed.arg()),
    ]
    .map(|script| waiting(&mark, script));

    let stuck = Stuck::start(&Mark::job());
    reload(&agent, &mark, "on-change = 'release'");
    wait_until_held(agent.pid(), &stuck);
    shells.iter().for_each(go);
    for file in ["forked", "orphaned", "released"] {
        read_pid(file);
    }
    shells[1].wait();
    drop(stuck);

    let [forks, orphans, released] = &shells;
    agent.reap(&mark).exits(0);
    forks.assert_empty();
    orphans.assert_empty();
    assert_eq!(released.left(), [released.pid()]);
    agent.reap(&changed).exits(0);
    released.assert_empty();
}

fn what_a_reload_could_not_read_stays_unknown() {
    let (agent, mark) = (Agent::start(Source::Ebpf), Mark::private());
    let child = "env -i $(command -v fixture) idle --ready child &";
    let stuck = Stuck::after(child, &mark);
    read_pid("child");
    reload(&agent, &mark, "");
    wait_until_followed(&agent, &mark);
    for _ in 0..20 {
        // A client that hangs up cancels its request, wherever that has got to.
        let mut client = agent.connect(Framing::Lines);
        client.request("processes.wait", json!({"pid": stuck.pid()}));
        drop(client);
        assert_eq!(agent.check(&mark).json()["outcome"], "unknown");
    }
    let process = stuck.release();
    wait_until("its environment has been read", || {
        agent.members(&mark) == process.left()
    });
}

fn a_new_marker_catches_a_process_that_hops_pids() {
    let agent = Agent::start(Source::Ebpf);
    for _ in 0..10 {
        let (mark, ready) = (Mark::private(), fresh());
        let hopper = Judge::finished(fixture(["hop", &ready]).mark(&mark));
        let early = read_pid(ready);
        wait_until("its line is longer than the index keeps", || {
            hopper.left().iter().any(|&pid| pid.abs_diff(early) > 40)
        });
        reload(&agent, &mark, "");
        wait_until_followed(&agent, &mark);
        let outcome = agent.reap(&mark).json()["outcome"].take();
        assert!(outcome != "clean" || hopper.is_empty());
    }
}

fn a_new_marker_displaces_no_mark() {
    let (agent, mark) = (Agent::start(Source::Ebpf), Mark::private());
    let nested: Vec<Mark> = (0..16).map(|_| Mark::job()).collect();
    let exec = |job: &Mark| format!("/usr/bin/env -i {} ", job.arg());
    let execs: String = nested.iter().map(exec).collect();
    let script = format!("{execs} $(command -v fixture) idle --ready innermost & wait");
    let _shell = Judge::spawn(sh(script).mark(&mark));
    let innermost = read_pid("innermost");
    reload(&agent, &mark, "");
    wait_until_followed(&agent, &mark);
    for job in &nested {
        assert_eq!(agent.members(job), [innermost]);
    }
    assert_eq!(agent.reap(&mark).json()["outcome"], "unknown");
}

fn a_reload_forgets_no_keep() {
    let (agent, mark) = (Agent::start(Source::Ebpf), Mark::private());
    let hides = r#"$0 = "w" x 100000; open F, ">kept"; print F "$$\n"; close F; sleep 600"#;
    let kept = Judge::spawn(&mut sh(format!("TRACKER_KEEP=1 exec perl -e '{hides}'")));
    let pid = read_pid("kept").to_string();
    reload(&agent, &mark, "");
    wait_until_followed(&agent, &mark);
    let sweep = ["reap", "--yes", "--under", &pid];
    agent.tracker(sweep).run().exits(0);
    assert!(!kept.is_empty());
}

/// The maps do not hold the shell in between, so the new agent cannot tie the orphan to the root.
fn adopting_across_a_restart_claims_no_lineage() {
    let mut agent = Agent::with(Source::Ebpf).pinned().start();
    let root = Judge::spawn(&mut sh(
        "sh -c 'fixture idle --ready orphan &'; exec fixture idle --ready root",
    ));
    read_pid("orphan");
    read_pid("root");
    let adopt = |agent: &Agent| {
        let params = json!({"marker": Mark::job().json(), "pid": root.pid()});
        agent.call("jobs.adopt", params)["basis"].take()
    };
    assert_eq!(adopt(&agent), "lineage");
    agent.restart();
    assert_eq!(adopt(&agent), "scan");
}
