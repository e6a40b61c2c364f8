//! What one user's excess costs another user, and how the daemon's cost grows with it.

use std::os::unix::net::UnixStream;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tracker_tests::*;

use crate::measure::{Samples, Target, cpu_time, mean_time, report, rounds};

const RUNS: u32 = 20;
/// The daemon's, with its maps.
const MEMORY_CAP: u64 = 128 << 20;

/// The mean time of a neighbour's gate, which has to pass.
fn gate(daemon: &Daemon) -> f64 {
    let mut run = daemon.tracker(["run", "--strict", "--", "true"]);
    mean_time(run.user(User::nth(1)), RUNS)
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

/// Compares the daemon's CPU time and peak memory, from its start, at one size and at ten times that.
fn growth(what: &str, size: u32, config: impl Fn(u32) -> String, strain: impl Fn(&Daemon, u32)) {
    let cap = Cgroup::limiting_memory(MEMORY_CAP);
    let [small, large] = [size, 10 * size].map(|size| {
        let enter = format!(r#"{}; exec "$@""#, cap.enter_command());
        let daemon = Daemon::with(Source::Ebpf).config(config(size));
        let daemon = daemon.wrapper(["sh", "-c", &enter, "sh"]).start();
        let before = cpu_time(daemon.pid());
        strain(&daemon, size);
        let peak = procfs::kib(daemon.pid(), "VmHWM") as f64 / 1024.0;
        [cpu_time(daemon.pid()) - before, peak]
    });
    std::fs::remove_dir(cap.dir).expect("remove the cgroup");
    for (column, cost) in ["CPU time", "peak memory"].into_iter().enumerate() {
        let ratio = Samples(vec![large[column] / small[column]]);
        let what = format!("{what}, {} against {size}: {cost}", 10 * size);
        report(&what, &ratio, "x", Target::AtMost(10.0));
    }
}

fn sleepers(count: u32, prefix: &str) -> Judge {
    let script =
        format!("i=0; while [ $i -lt {count} ]; do {prefix} sleep 600 & i=$((i + 1)); done");
    Judge::finished(sh(script).user(User::nth(0)))
}

pub fn ten_times_the_strain() {
    let no_config = |_| String::new();
    for (name, noise) in Noise::EVENTS {
        growth(
            &format!("processes with {name}"),
            8,
            no_config,
            |daemon, size| {
                let _flood = Flood::start(User::nth(0), noise, (size, 2000));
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
            let current = Some(procfs::descriptors(daemon.pid()) as u64);
            let limit = Rlimit {
                current,
                maximum: current,
            };
            prlimit(Pid::from_raw(daemon.pid() as i32), Resource::Nofile, limit).expect("limit it");
            for _ in 0..size {
                let mut client = UnixStream::connect(daemon.socket()).expect("connect");
                let mut answer = Vec::new();
                std::io::Read::read_to_end(&mut client, &mut answer).expect("read the refusal");
                assert!(String::from_utf8_lossy(&answer).contains("cannot take another client"));
            }
        },
    );
}
