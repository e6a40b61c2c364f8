//! What the kernel says about processes, read without any code of the product.

use std::fs;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};

pub struct Stat {
    pub state: char,
    pub ppid: u32,
    pub pgid: u32,
    pub threads: u32,
    pub start_ticks: u64,
}

impl Stat {
    /// A zombie is gone, but a dead leader with live threads is not.
    pub fn is_live(&self) -> bool {
        !matches!(self.state, 'Z' | 'X') || self.threads > 1
    }
}

pub fn stat(pid: u32) -> Option<Stat> {
    let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
    Some(Stat {
        state: fields.first()?.chars().next()?,
        ppid: fields.get(1)?.parse().ok()?,
        pgid: fields.get(2)?.parse().ok()?,
        threads: fields.get(17)?.parse().ok()?,
        start_ticks: fields.get(19)?.parse().ok()?,
    })
}

pub fn is_live(pid: u32) -> bool {
    stat(pid).is_some_and(|stat| stat.is_live())
}

pub fn is_stopped(pid: u32) -> bool {
    stat(pid).is_some_and(|stat| stat.state == 'T')
}

/// One value of `/proc/PID/status`, such as `VmRSS`.
pub fn status(pid: u32, key: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&bytes)
        .lines()
        .find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned()))
}

/// A size in `/proc/PID/status`.
pub fn kib(pid: u32, key: &str) -> u64 {
    let size = status(pid, key).and_then(|size| size.strip_suffix(" kB")?.parse().ok());
    size.expect("a live process has its sizes")
}

/// How many descriptors a process has open.
pub fn descriptors(pid: u32) -> usize {
    let listing = fs::read_dir(format!("/proc/{pid}/fd"));
    listing.expect("the process is live").count()
}

/// Every process, zombies included, by rising pid.
pub fn listing() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc")
        .expect("/proc is mounted")
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn table() -> Vec<(u32, Stat)> {
    listing()
        .filter_map(|pid| Some((pid, stat(pid)?)))
        .collect()
}

/// The live descendants of `root`, by rising pid.
pub fn descendants(root: u32) -> Vec<u32> {
    let mut rest = table();
    let mut parents = vec![root];
    let mut live = Vec::new();
    while let Some(parent) = parents.pop() {
        for (pid, stat) in rest.extract_if(.., |(_, stat)| stat.ppid == parent) {
            parents.push(pid);
            live.extend(stat.is_live().then_some(pid));
        }
    }
    live.sort_unstable();
    live
}

/// Mount points with their file system types, oldest first.
pub fn mounts() -> Vec<(PathBuf, String)> {
    let text = fs::read_to_string("/proc/self/mountinfo").expect("/proc is mounted");
    let parse = |line: &str| {
        let (mount, file_system) = line.split_once(" - ")?;
        Some((
            mount.split(' ').nth(4)?.into(),
            file_system.split(' ').next()?.into(),
        ))
    };
    text.lines().filter_map(parse).collect()
}

/// Signals a process that the caller knows to be its own. One that is gone is no error.
pub fn signal_own(pid: u32, signal: Signal) {
    let _ = kill_process(
        Pid::from_raw(pid as i32).expect("a pid is positive"),
        signal,
    );
}
