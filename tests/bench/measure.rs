//! Clocks, samples and ratios. Every time is in seconds.

use std::fmt;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Instant;

use tracker_tests::{Daemon, Value, json};

pub fn timed(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// Of a command that has to succeed each time. A mean would be mostly the machine's rare stalls.
pub fn median_time(command: &mut Command, runs: u32) -> f64 {
    let once = |_| timed(|| assert!(command.status().expect("start it").success()));
    Samples::from_iter((0..runs).map(once)).median()
}

/// The CPU time that all threads of a process have used, to the nanosecond.
#[allow(unsafe_code)]
pub fn cpu_time(pid: u32) -> f64 {
    let (mut clock, mut time) = (
        0,
        libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        },
    );
    // SAFETY: both pointers are to locals.
    let failed = unsafe {
        libc::clock_getcpuclockid(pid as i32, &raw mut clock)
            | libc::clock_gettime(clock, &raw mut time)
    };
    assert_eq!(failed, 0, "pid {pid} is gone");
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// That of the children that we have collected.
pub fn children_cpu_time() -> f64 {
    let stat = std::fs::read_to_string("/proc/self/stat").expect("read our own stat");
    let ticks = stat
        .rsplit_once(')')
        .expect("a name")
        .1
        .split_whitespace()
        .skip(13)
        .take(2);
    ticks
        .map(|ticks| ticks.parse::<f64>().expect("ticks"))
        .sum::<f64>()
        / 100.0
}

/// One figure from each round.
#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        Self(samples.into_iter().collect())
    }
}

impl Samples {
    pub fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[sorted.len() / 2]
    }

    /// Round by round.
    pub fn over(&self, other: &Self) -> Self {
        self.0
            .iter()
            .zip(&other.0)
            .map(|(ours, theirs)| ours / theirs)
            .collect()
    }

    pub fn percent_of(&self, other: &Self) -> Self {
        self.over(other)
            .0
            .into_iter()
            .map(|ratio| ratio * 100.0)
            .collect()
    }
}

/// The median, as a time.
impl fmt::Display for Samples {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.median() {
            time if time < 1e-3 => write!(formatter, "{:.2} µs", time * 1e6),
            time => write!(formatter, "{:.2} ms", time * 1e3),
        }
    }
}

/// Runs the measurements in turns, so that a noisy moment falls on all of them.
pub fn rounds<const N: usize>(count: usize, mut round: impl FnMut() -> [f64; N]) -> [Samples; N] {
    let results: Vec<[f64; N]> = (0..count).map(|_| round()).collect();
    std::array::from_fn(|column| results.iter().map(|row| row[column]).collect())
}

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

/// Prints the median of `ratios` with its range, and whether it meets the target.
pub fn report(what: &str, ratios: &Samples, unit: &str, target: Target) {
    let (low, high) = ratios
        .0
        .iter()
        .fold((f64::MAX, 0.0_f64), |(low, high), &ratio| {
            (low.min(ratio), high.max(ratio))
        });
    let median = ratios.median();
    let verdict = |met: bool, bound: String| {
        format!(
            "  target {bound}{unit}: {}",
            if met { "met" } else { "MISSED" }
        )
    };
    let verdict = match target {
        Target::AtLeast(bound) => verdict(median >= bound, format!(">= {bound}")),
        Target::AtMost(bound) => verdict(median <= bound, format!("<= {bound}")),
        Target::None => String::new(),
    };
    let digits = if median >= 100.0 {
        0
    } else if median >= 0.1 {
        2
    } else {
        4
    };
    println!("  {what}: {median:.digits$}{unit} ({low:.digits$} to {high:.digits$}){verdict}");
}

/// A connection that times the daemon and not a client's JSON parser.
pub struct Wire(BufReader<UnixStream>);

impl Wire {
    pub fn to(daemon: &Daemon) -> Self {
        Self(BufReader::with_capacity(
            1 << 16,
            UnixStream::connect(daemon.socket()).expect("connect"),
        ))
    }

    /// The mean time of a round trip.
    pub fn time(&mut self, method: &str, params: &Value, calls: u32) -> f64 {
        let request = format!(
            "{}\n",
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        );
        let mut response = Vec::new();
        let total = timed(|| {
            for _ in 0..calls {
                response.clear();
                self.0
                    .get_mut()
                    .write_all(request.as_bytes())
                    .expect("send");
                self.0.read_until(b'\n', &mut response).expect("receive");
            }
        });
        let response: Value = serde_json::from_slice(&response).expect("JSON");
        assert!(response.get("result").is_some(), "{response}");
        total / f64::from(calls)
    }
}

/// The time in a line from `peers.py`, whose answer has to be right.
pub fn peer_time(line: &str, expected: usize) -> f64 {
    let (time, found) = line
        .trim()
        .split_once(' ')
        .unwrap_or_else(|| panic!("the peer printed {line:?}"));
    assert_eq!(found, expected.to_string());
    time.parse().expect("seconds")
}
