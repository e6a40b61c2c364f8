//! `run --trace`

use std::collections::BTreeMap;

use tracker_tests::*;

use super::{BUILD_TOOLS, number, read_json, text};
use crate::mode::Mode;

pub fn tests(suite: &mut Suite) {
    for mode in [Mode::Daemon(Source::Ebpf), Mode::Probes] {
        suite
            .row(a_parallel_make_is_whole, mode.name(), mode)
            .needs(mode.needs())
            .needs(BUILD_TOOLS);
    }
    Mode::each(suite, leftovers_are_in_it_and_secrets_are_not, &[]);
    suite.test(a_bad_path_costs_nothing);
}

/// The slices of a file that holds to the Trace Event Format, as far as Perfetto's importer needs:
/// it drops a slice that overlaps another of its thread.
#[track_caller]
fn slices(trace: &Value) -> Vec<&Value> {
    let (mut slices, mut free_at) = (Vec::new(), BTreeMap::new());
    for event in trace["traceEvents"].as_array().unwrap() {
        assert!(
            !text(&event["name"]).is_empty() && event["args"].is_object(),
            "{event}"
        );
        if event["ph"] == "M" {
            text(&event["args"]["name"]);
            continue;
        }
        assert_eq!(event["ph"], "X");
        let [pid, tid, start, length] =
            ["pid", "tid", "ts", "dur"].map(|name| number(&event[name]));
        let before = free_at.insert((pid, tid), start + length);
        assert!(before.is_none_or(|end| end < start), "it overlaps: {event}");
        slices.push(event);
    }
    slices
}

fn a_parallel_make_is_whole(mode: Mode) {
    let host = mode.set_up();
    write_project(8);
    let options = ["run", "--trace", "trace.json", "--report", "report.json"];
    let output = host
        .tracker(&options)
        .args(["make", "-s", "-j4"])
        .run()
        .exits(0);
    assert_eq!(host.diagnostics(&output), [""; 0]);
    let trace = read_json("trace.json");
    let slices = slices(&trace);
    assert_eq!(
        json!(slices.len()),
        read_json("report.json")["usage"]["processes"]
    );
    let (make, rest) = slices.split_first().unwrap();
    assert_eq!(
        (&make["name"], &trace["otherData"]["complete"]),
        (&json!("make -s -j4"), &json!(true))
    );
    for slice in rest {
        assert!(
            number(&slice["ts"]) + number(&slice["dur"]) <= number(&make["dur"]),
            "{slice}"
        );
        assert!(
            slices
                .iter()
                .any(|other| other["args"]["pid"] == slice["args"]["ppid"]),
            "{slice}"
        );
        assert_eq!(slice["args"]["exit_code"], 0);
    }
    for file in 0..8 {
        assert!(
            rest.iter()
                .any(|slice| slice["name"] == format!("cc -O2 -c part{file}.c"))
        );
    }
    assert!(rest.iter().any(|slice| number(&slice["tid"]) > 5));
}

fn leftovers_are_in_it_and_secrets_are_not(mode: Mode) {
    let host = mode.set_up();
    let script = "fixture idle --ready left -- --token hunter2 &
        TRACKER_KEEP=1 fixture idle --ready kept >/dev/null 2>&1 &";
    let mut run = Judge::capture(&mut host.run(&["--trace", "trace.json"], script));
    let output = run.output().exits(0);
    let has_probes = matches!(mode, Mode::Probes | Mode::Daemon(Source::Ebpf));
    assert_eq!(
        output.stderr.contains("the trace may lack processes"),
        !has_probes,
        "{output:#?}"
    );
    let trace = read_json("trace.json");
    assert!(!trace.to_string().contains("hunter2"), "{trace}");
    let slices = slices(&trace);
    let running = ["left", "kept"].map(read_pid).map(|pid| {
        let slice = slices.iter().find(|slice| slice["args"]["pid"] == pid);
        slice.map(|slice| slice["args"]["running"] == true)
    });
    assert_eq!(running, [Some(false), Some(true)], "{trace}");
}

fn a_bad_path_costs_nothing() {
    let run = |options: &[&str]| {
        tracker(["run"])
            .args(options)
            .args(["touch", "ran"])
            .run()
            .exits(125)
    };
    run(&["--trace", "missing/trace.json"]).says("cannot write the trace missing/trace.json");
    run(&["--trace", "both", "--report", "both"]).says("a file each");
    assert!(!scratch("ran").exists());
}
