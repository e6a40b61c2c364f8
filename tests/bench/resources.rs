//! A host of 10,000 processes, 200 of them in 20 jobs: a scrape, memory, and doing nothing.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use tracker_tests::{Daemon, Mark, Source, procfs, wait_for, write_file};

use crate::crowd::Crowd;
use crate::measure::{Samples, Target, cpu_time, report, rounds};

pub const EXPORTER: &str = "prometheus-process-exporter";
/// Longer than the daemon caches what it reads, as the time between real scrapes is.
const BETWEEN_SCRAPES: Duration = Duration::from_secs(3);
const IDLE: Duration = Duration::from_secs(10);

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0")
        .and_then(|listener| listener.local_addr())
        .expect("find a free port")
}

fn scrape(address: SocketAddr) -> Option<String> {
    let (mut stream, mut response) = (TcpStream::connect(address).ok()?, String::new());
    stream
        .write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n")
        .ok()?;
    stream.read_to_string(&mut response).ok()?;
    response.contains(" 200 OK").then_some(response)
}

fn resident_mib(pid: u32) -> f64 {
    procfs::kib(pid, "VmRSS") as f64 / 1024.0
}

/// What the kernel has allocated for the maps that a process holds.
fn maps_mib(pid: u32) -> f64 {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fdinfo"))
        .expect("list its descriptors")
        .flatten();
    let maps = descriptors.filter_map(|entry| {
        let info = std::fs::read_to_string(entry.path()).ok()?;
        let field = |name| {
            info.lines()
                .find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
        };
        Some((field("map_id:")?, field("memlock:")?))
    });
    maps.collect::<std::collections::BTreeMap<_, _>>()
        .values()
        .sum::<u64>() as f64
        / f64::from(1 << 20)
}

pub fn scrape_memory_and_idle() {
    let (ours, theirs) = (free_address(), free_address());
    let daemon = Daemon::with(Source::Ebpf)
        .args(["--metrics-addr", &ours.to_string()])
        .start();
    let mut crowd = Crowd::new();
    (0..20).for_each(|_| crowd.grow(10, &Mark::job().arg()));
    crowd.grow(9800, "");
    let config = write_file(
        "exporter.yml",
        "process_names:\n  - name: '{{.Comm}}'\n    cmdline: ['.+']\n",
    );
    crowd.ask(&format!(
        "{EXPORTER} -config.path {} -web.listen-address {theirs} >/dev/null 2>&1 & echo started",
        config.display()
    ));
    wait_for("the exporter listens", || TcpStream::connect(theirs).ok());
    let is_exporter =
        |pid: &u32| procfs::status(*pid, "Name").is_some_and(|name| EXPORTER.starts_with(&name));
    let exporter = procfs::descendants(crowd.shell.id())
        .into_iter()
        .find(is_exporter)
        .expect("the exporter runs");

    let cost = |pid, address| {
        let before = cpu_time(pid);
        scrape(address).expect("a scrape");
        cpu_time(pid) - before
    };
    let [our_scrape, their_scrape] = rounds(7, || {
        std::thread::sleep(BETWEEN_SCRAPES);
        [cost(daemon.pid(), ours), cost(exporter, theirs)]
    });
    println!("CPU for a scrape: the daemon {our_scrape}, the exporter {their_scrape}");
    report(
        "less CPU than the exporter",
        &their_scrape.over(&our_scrape),
        "x",
        Target::AtLeast(100.0),
    );
    println!(
        "the exporter has {:.0} MiB resident; the daemon's maps take {:.1} MiB in the kernel",
        resident_mib(exporter),
        maps_mib(daemon.pid())
    );
    report(
        "the daemon's resident memory",
        &Samples(vec![resident_mib(daemon.pid())]),
        " MiB",
        Target::AtMost(28.0),
    );
    let [idle] = rounds(3, || {
        let before = cpu_time(daemon.pid());
        std::thread::sleep(IDLE);
        [(cpu_time(daemon.pid()) - before) / IDLE.as_secs_f64() * 100.0]
    });
    report("idle, of a core", &idle, "%", Target::AtMost(0.05));
}
