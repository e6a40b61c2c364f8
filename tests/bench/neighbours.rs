//! What one user's excess costs another user, and how the daemon's cost grows with it.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tracker_tests::*;

use crate::measure::{Target, cpu_time, median_time, report, rounds};

const RUNS: u32 = 20;
/// The daemon's, with its maps.
const MEMORY_CAP: u64 = 128 << 20;
const MAX_DESCRIPTORS: u64 = 256;

/// The time of a neighbour's gate, which has to pass.
fn gate(daemon: &Daemon) -> f64 {
    let mut run = daemon.tracker(["run", "--strict", "--", "true"]);
    median_time(run.user(User::nth(1)), RUNS)
}

fn assert_no_loss(daemon: &Daemon) {
    assert_eq!(daemon.call("daemon.status", json!({}))["lost_events"], 0);
}

pub fn a_gate_beside_floods() {
    let daemon = Daemon::start(Source::Ebpf);
    let beside = |noise| {
        let _flood = Flood::start(User::nth(0), noise, (8, 1));
        gate(&daemon)
    };
    for (name, noise) in Noise::EVENTS {
        let [flooded, busy] = rounds(3, || [noise, Noise::Spin].map(beside));
        assert_no_loss(&daemon);
        println!("beside {name} {flooded}, beside spinning {busy}, and no event was lost");
        report(
            "against spinning",
            &flooded.over(&busy),
            "x",
            Target::AtMost(2.0),
        );
    }
}

/// Compares the daemon's CPU time and peak memory after its start, at one size and at ten times that.
fn growth(what: &str, size: u32, config: impl Fn(u32) -> String, strain: impl Fn(&Daemon, u32)) {
    let cap = Cgroup::limiting_memory(MEMORY_CAP);
    let costs = |size| {
        let enter = format!(r#"{}; exec "$@""#, cap.enter_command());
        let daemon = Daemon::with(Source::Ebpf).config(config(size));
        let daemon = daemon.wrapper(["sh", "-c", &enter, "sh"]).start();
        // Or the peak of its start would hide any other.
        let peak = format!("/proc/{}/clear_refs", daemon.pid());
        std::fs::write(peak, "5").expect("reset the peak");
        let before = cpu_time(daemon.pid());
        strain(&daemon, size);
        let peak = procfs::kib(daemon.pid(), "VmHWM") as f64;
        (cpu_time(daemon.pid()) - before, peak)
    };
    let ratios = rounds(3, || {
        let (small, large) = (costs(size), costs(10 * size));
        [large.0 / small.0, large.1 / small.1]
    });
    std::fs::remove_dir(cap.dir).expect("remove the cgroup");
    for (ratio, cost) in ratios.iter().zip(["CPU time", "peak memory"]) {
        let what = format!("{what}, {} against {size}: {cost}", 10 * size);
        report(&what, ratio, "x", Target::AtMost(10.0));
    }
}

fn sleepers(count: u32, prefix: &str) -> Judge {
    let script =
        format!("i=0; while [ $i -lt {count} ]; do {prefix} sleep 600 & i=$((i + 1)); done");
    Judge::finished(sh(script).user(User::nth(0)))
}

/// `None` if the daemon refuses it, which has to be for want of descriptors.
fn served_client(daemon: &Daemon) -> Option<UnixStream> {
    let (mut client, mut answer) = (
        UnixStream::connect(daemon.socket()).expect("connect"),
        String::new(),
    );
    // The refusal may have come already.
    let _ = writeln!(
        client,
        "{}",
        json!({"jsonrpc": "2.0", "id": 1, "method": "daemon.ping"})
    );
    BufReader::new(&client)
        .read_line(&mut answer)
        .expect("read the answer");
    let is_served = answer.contains(r#""ok":true"#);
    assert!(
        is_served || answer.contains("Too many open files"),
        "{answer}"
    );
    is_served.then_some(client)
}

pub fn ten_times_the_strain() {
    let no_config = |_| String::new();
    for (name, noise) in Noise::EVENTS {
        growth(
            &format!("{name} by each of eight processes"),
            1000,
            no_config,
            |daemon, size| {
                let _flood = Flood::start(User::nth(0), noise, (8, size));
                gate(daemon);
                assert_no_loss(daemon);
            },
        );
    }
    let half = |size| {
        format!(
            "[limits]\nprocesses = {}",
            procfs::table().len() as u32 + size / 2
        )
    };
    growth(
        "processes, twice what the map holds",
        600,
        half,
        |daemon, size| {
            let _crowd = sleepers(size, "");
            gate(daemon);
            // It has every process read, which the daemon otherwise does only after some seconds.
            daemon.tracker(["jobs"]).run();
        },
    );
    growth(
        "values that are too long",
        300,
        no_config,
        |daemon, size| {
            let _crowd = sleepers(size, &format!("TRACKER_JOB={:v<300}$i", fresh()));
            daemon.tracker(["jobs"]).run().says("over 255 bytes");
        },
    );
    growth(
        "clients past the limit on descriptors",
        1000,
        no_config,
        |daemon, size| {
            let current = Some(MAX_DESCRIPTORS);
            let limit = Rlimit {
                current,
                maximum: current,
            };
            prlimit(Pid::from_raw(daemon.pid() as i32), Resource::Nofile, limit).expect("limit it");
            let served = Vec::from_iter((0..size).filter_map(|_| served_client(daemon)));
            assert!((1..MAX_DESCRIPTORS).contains(&(served.len() as u64)));
        },
    );
}
