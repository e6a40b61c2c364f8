//! How fast a background job's output is captured with 20 watches set, against
//! `cmd | cat > file` in the same run, and in how much memory.

use std::fmt::Write as _;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell;

/// The job is `cat`, the fastest writer there is, printing one sample this often.
const SAMPLE_BYTES: usize = 10_000_000;
const REPEATS: usize = 100;
const ROUNDS: usize = 5;

const LAST_LINE: &str = "Build finished";
const LITERALS: [&str; 10] = [
    LAST_LINE,
    "EADDRINUSE",
    "Traceback",
    "panicked at",
    "Segmentation fault",
    "FATAL",
    "out of memory",
    "Unhandled rejection",
    "Failed to compile",
    "Connection refused",
];
const REGEXES: [&str; 9] = [
    r"ready in \d+ ?ms",
    r"Listening on https?://\S+:\d+",
    r"error(\[E\d+\])?:",
    r"\d+ tests? failed",
    r"(?i)deprecated",
    r"status=5\d\d",
    r"^\s+at \S+ \(.*\.js:\d+",
    r"exited with code [1-9]",
    r"TS\d{4}",
];

struct Case {
    name: &'static str,
    coloured: bool,
    last_regex: &'static str,
}

const CASES: [Case; 3] = [
    Case {
        name: "plain log lines",
        coloured: false,
        last_regex: r"\b(WARN|ERROR)\b",
    },
    Case {
        name: "two colour escapes in every line",
        coloured: true,
        last_regex: r"\b(WARN|ERROR)\b",
    },
    Case {
        name: "one regex holds no fixed text",
        coloured: false,
        last_regex: r"[A-Z]{12}",
    },
];

pub struct Row {
    pub name: &'static str,
    /// The median over the rounds of the capture's speed divided by that of `cat`.
    pub ratio: f64,
    pub megabytes_a_second: f64,
    pub peak_mib: f64,
}

/// `tracker` should be a release build.
pub fn measure(tracker: &Path) -> Result<Vec<Row>> {
    CASES
        .iter()
        .map(|case| measure_case(tracker, case))
        .collect()
}

pub fn run(tracker: &Path) -> Result<()> {
    println!("| 1 GB captured with 20 watches | speed against `cat` | MB/s | peak memory |");
    println!("| --- | --- | --- | --- |");
    for Row {
        name,
        ratio,
        megabytes_a_second,
        peak_mib,
    } in measure(tracker)?
    {
        println!("| {name} | {ratio:.2} | {megabytes_a_second:.0} | {peak_mib:.1} MiB |");
    }
    Ok(())
}

fn measure_case(tracker: &Path, case: &Case) -> Result<Row> {
    let dir = tempfile::tempdir()?;
    let dir = dir.path();
    fs::write(dir.join("sample"), sample(case.coloured))?;
    let producer = format!("cat {}; echo {LAST_LINE}", "sample ".repeat(REPEATS));
    let bg = |args: &[&str]| {
        let mut command = Command::new(tracker);
        command
            .current_dir(dir)
            .env("TRACKER_SOCKET", "none")
            .env("TRACKER_BG_DIR", "store");
        command.args(["bg", "--json"]).args(args);
        Ok::<Value, anyhow::Error>(serde_json::from_str(&shell::read(&mut command)?)?)
    };
    let script = format!("{producer}; grep VmHWM /proc/$PPID/status > peak");
    let mut start = vec!["start", "--name", "bench"];
    start.extend(LITERALS.iter().flat_map(|text| ["--watch", text]));
    start.extend(
        REGEXES
            .iter()
            .chain([&case.last_regex])
            .flat_map(|regex| ["--watch-regex", regex]),
    );
    start.extend(["--", "sh", "-c", &script]);

    let (mut rounds, mut peak_kib) = (Vec::new(), 0);
    for _ in 0..ROUNDS {
        let began = Instant::now();
        shell::run(
            Command::new("sh")
                .arg("-c")
                .arg(format!("({producer}) | cat > copy"))
                .current_dir(dir),
        )?;
        let baseline = began.elapsed().as_secs_f64();
        let bytes = fs::metadata(dir.join("copy"))?.len();
        fs::remove_file(dir.join("copy"))?;

        let began = Instant::now();
        bg(&start)?;
        bg(&["wait", "bench"])?;
        let seconds = began.elapsed().as_secs_f64();
        rounds.push((baseline / seconds, bytes as f64 / 1e6 / seconds));

        ensure!(
            bg(&["output", "bench"])?["cursor"] == format!("{bytes}:0"),
            "output was lost"
        );
        // An earlier match would have disarmed its watch, and made the rest of the round cheaper.
        let notices = bg(&["notices"])?["notices"].take();
        ensure!(
            notices[0]["line"] == LAST_LINE,
            "the first notice is not for the last line: {notices}"
        );
        let peak = fs::read_to_string(dir.join("peak"))?;
        peak_kib = peak_kib.max(
            peak.split_whitespace()
                .nth(1)
                .context("no VmHWM")?
                .parse::<u32>()?,
        );
        bg(&["clear"])?;
    }
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (ratio, megabytes_a_second) = rounds[ROUNDS / 2];
    Ok(Row {
        name: case.name,
        ratio,
        megabytes_a_second,
        peak_mib: f64::from(peak_kib) / 1024.0,
    })
}

/// The log of a web server and its bundler, about 90 bytes a line.
fn sample(coloured: bool) -> String {
    let level = if coloured {
        "\x1b[32mINFO\x1b[0m"
    } else {
        "INFO"
    };
    let (mut text, mut n) = (String::new(), 1u32);
    while text.len() < SAMPLE_BYTES {
        n = n.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let (item, millis) = (n >> 16, n % 1000);
        let message = match n >> 30 {
            0 => format!(
                "GET /api/items/{item}?expand=owner status=200 bytes={millis} request={n:08x}"
            ),
            1 => format!("compiled src/components/panel{item}/index.tsx in {millis} ms"),
            2 => format!(
                "query SELECT id, name FROM users WHERE team = {item} returned {millis} rows"
            ),
            _ => format!("worker {millis} picked up the task {n:08x} from the default queue"),
        };
        let _ = writeln!(text, "2026-01-02T03:04:05.{millis:03}Z {level} {message}");
    }
    text
}
