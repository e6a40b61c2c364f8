//! What a storm of `/bin/true` costs in the probes and in the daemon.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::{Child, Command, Stdio};

use tracker_tests::{Daemon, Mark, Signal, Source, json, procfs, scratch, slowdown, wait_until};

use crate::crowd::environment;
use crate::measure::{Target, children_cpu_time, cpu_time, report, rounds, timed};

const ROUNDS: usize = 5;
const BPFTRACE: &str = r#"
    tracepoint:sched:sched_process_fork { printf("fork %d %d\n", args->parent_pid, args->child_pid); }
    tracepoint:sched:sched_process_exec { printf("exec %d %s\n", pid, comm); }
    tracepoint:sched:sched_process_exit { printf("exit %d\n", pid); }"#;

/// A shell in a job forks, execs and waits this often. Returns the wall time and the CPU time.
fn storm(cycles: u32, variables: usize) -> (f64, f64) {
    let (mark, mut shell) = (Mark::job(), Command::new("/bin/sh"));
    // The subshell makes dash fork where it would vfork.
    shell.arg("-c").arg(format!(
        "i=0; while [ $i -lt {cycles} ]; do (/bin/true); i=$((i + 1)); done"
    ));
    shell
        .env_clear()
        .envs(environment(variables - 1))
        .env(mark.name, mark.value);
    let before = children_cpu_time();
    let wall = timed(|| assert!(shell.status().expect("start sh").success()));
    (wall, children_cpu_time() - before)
}

/// The time that the kernel has counted for each program that the daemon has attached.
pub fn run_times(daemon: &Daemon) -> BTreeMap<String, f64> {
    let descriptors =
        std::fs::read_dir(format!("/proc/{}/fdinfo", daemon.pid())).expect("list its descriptors");
    let infos: String = descriptors
        .flatten()
        .filter_map(|entry| std::fs::read_to_string(entry.path()).ok())
        .collect();
    let is_ours = |id: u32| infos.contains(&format!("prog_id:\t{id}\n"));
    let programs = aya::programs::loaded_programs()
        .flatten()
        .filter(|program| is_ours(program.id()));
    programs
        .map(|program| {
            (
                program.name_as_str().unwrap_or_default().into(),
                program.run_time().as_secs_f64(),
            )
        })
        .collect()
}

pub fn probes() {
    let _statistics =
        aya::sys::enable_stats(aya::sys::Stats::RunTime).expect("enable BPF statistics");
    for (variables, cycles, target) in [
        (45, 5000, Target::AtMost(1.0)),
        (4000, 500, Target::AtMost(3.0)),
    ] {
        let [bare, fork, exec, launch, exit, all] = rounds(ROUNDS, || {
            let (bare, _) = storm(cycles, variables);
            let daemon = Daemon::start(Source::Ebpf);
            let before = run_times(&daemon);
            storm(cycles, variables);
            let spent: BTreeMap<_, _> = run_times(&daemon)
                .into_iter()
                .map(|(name, time)| (name.clone(), time - before[&name]))
                .collect();
            let of = |hook: &str| -> f64 {
                let programs = spent.iter().filter(|(name, _)| name.starts_with(hook));
                programs.map(|(_, time)| time).sum()
            };
            [
                bare,
                of("on_fork"),
                of("on_exec"),
                of("on_launch"),
                of("on_exit"),
                spent.values().sum(),
            ]
            .map(|time| time / f64::from(cycles))
        });
        println!(
            "{variables} variables: a cycle with no probes {bare}; fork {fork}, exec {exec}, its command {launch}, exit {exit}, all the probes {all}"
        );
        report(
            "probes against the cycle",
            &all.percent_of(&bare),
            "%",
            target,
        );
    }
}

/// The CPU time of a process that watches a storm, in percent of the storm's own.
fn share_of(watcher: u32, caught_up: impl FnOnce()) -> f64 {
    let before = cpu_time(watcher);
    let (_, storm) = storm(5000 / slowdown(), 45);
    caught_up();
    (cpu_time(watcher) - before) / storm * 100.0
}

fn share_of_peer(command: &mut Command) -> f64 {
    let output = scratch("peer-output");
    let mut peer: Child = command
        .stdin(Stdio::null())
        .stdout(File::create(&output).expect("create a file"))
        .spawn()
        .expect("start the peer");
    let exits = || {
        std::fs::read(&output)
            .unwrap_or_default()
            .windows(5)
            .filter(|word| word == b"exit ")
            .count()
    };
    wait_until("the peer reports exits", || {
        assert_eq!(
            peer.try_wait().expect("poll the peer"),
            None,
            "the peer has exited"
        );
        storm(10, 45);
        exits() > 0
    });
    let share = share_of(peer.id(), || {});
    procfs::signal_own(peer.id(), Signal::KILL);
    peer.wait().expect("collect the peer");
    share
}

pub fn beside_forkstat() {
    let mut forkstat = Command::new("forkstat");
    forkstat.args(["-l", "-s", "-e", "fork,exec,exit"]);
    daemon_beside("forkstat", &mut forkstat);
}

pub fn beside_bpftrace() {
    // It needs a tracefs, which stays in a mount namespace of its own.
    let script = r#"mount -t debugfs none /sys/kernel/debug
        mount -t tracefs none /sys/kernel/tracing
        exec bpftrace -e "$0""#;
    let mut bpftrace = Command::new("unshare");
    bpftrace
        .args(["--mount", "sh", "-c", script, BPFTRACE])
        .stderr(Stdio::null());
    daemon_beside("bpftrace", &mut bpftrace);
}

fn share_of_daemon() -> f64 {
    let daemon = Daemon::start(Source::Ebpf);
    let share = share_of(daemon.pid(), || drop(daemon.members(&Mark::job())));
    assert_eq!(daemon.call("daemon.status", json!({}))["lost_events"], 0);
    share
}

pub fn daemon() {
    let [ours] = rounds(ROUNDS, || [share_of_daemon()]);
    println!("no event was lost");
    let what = "the daemon's CPU against the storm's";
    report(what, &ours, "%", Target::AtMost(0.7));
}

fn daemon_beside(name: &str, peer: &mut Command) {
    let [ours, theirs] = rounds(ROUNDS, || [share_of_daemon(), share_of_peer(peer)]);
    println!(
        "of the storm's CPU, the daemon used {:.2}% and {name} {:.2}%",
        ours.median(),
        theirs.median()
    );
    let what = format!("against {name}'s");
    report(&what, &ours.over(&theirs), "x", Target::AtMost(1.0));
}
