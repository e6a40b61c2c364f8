//! How fast a background job's output is captured with 20 watches set, against
//! `cmd | cat > file` in the same run, and in how much memory.

use std::fmt::Write as _;
use std::fs;

use tracker_tests::{CommandExt, sh, tracker, write_file};

use crate::measure::{Target, report, rounds, timed};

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

pub fn a_gigabyte() {
    CASES.iter().for_each(measure);
}

fn measure(case: &Case) {
    write_file("sample", sample(case.coloured));
    let producer = format!("cat {}; echo {LAST_LINE}", "sample ".repeat(REPEATS));
    let bg = |args: &[&str]| tracker(["bg", "--json"]).args(args).run().exits(0).json();
    let script = format!("{producer}; grep VmHWM /proc/$PPID/status > peak");
    let mut start = vec!["start", "--name", "bench"];
    start.extend(LITERALS.iter().flat_map(|text| ["--watch", text]));
    let regexes = REGEXES.iter().chain([&case.last_regex]);
    start.extend(regexes.flat_map(|regex| ["--watch-regex", regex]));
    start.extend(["--", "sh", "-c", &script]);

    let [cat, capture, peak] = rounds(ROUNDS, || {
        let cat = timed(|| _ = sh(format!("({producer}) | cat > copy")).run().exits(0));
        let bytes = fs::metadata("copy").expect("the copy").len();
        fs::remove_file("copy").expect("remove the copy");
        let capture = timed(|| _ = (bg(&start), bg(&["wait", "bench"])));
        assert_eq!(bg(&["output", "bench"])["cursor"], format!("{bytes}:0"));
        // An earlier match would have disarmed its watch, and made the rest of the round cheaper.
        assert_eq!(bg(&["notices"])["notices"][0]["line"], LAST_LINE);
        bg(&["clear"]);
        let peak = fs::read_to_string("peak").expect("the supervisor's peak");
        let kib = peak
            .split_whitespace()
            .nth(1)
            .and_then(|kib| kib.parse::<f64>().ok());
        [cat, capture, kib.expect("a size") / 1024.0]
    });
    println!("{}: captured in {capture}, cat {cat}", case.name);
    report(
        "speed against cat",
        &cat.over(&capture),
        "x",
        Target::AtLeast(0.5),
    );
    report(
        "the supervisor's peak memory",
        &peak,
        " MiB",
        Target::AtMost(20.0),
    );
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
