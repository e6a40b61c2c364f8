//! The limits of `run` and `bg`.

use std::process::Stdio;

use tracker_tests::*;

use super::{number, read_json};
use crate::mode::Mode;

pub fn tests(suite: &mut Suite) {
    Mode::each(suite, too_much_memory_ends_the_job, &[]);
    Mode::each(suite, too_many_processes_end_the_job, &[]);
    Mode::each(suite, shared_pages_are_within_the_limit, &[]);
    suite
        .test(the_limit_holds_when_the_daemon_has_gone)
        .needs([Need::Bpf]);
    Mode::each(
        suite,
        a_background_job_ends_at_its_limit_after_a_restart_too,
        &[],
    );
    suite.test(a_bad_limit_is_refused);
}

const GROWS: &str = "fixture idle --ballast 20 --ready small & setsid fixture grow 400 hog & wait";

fn too_much_memory_ends_the_job(mode: Mode) {
    let host = mode.set_up();
    let mut run =
        Judge::capture(&mut host.run(&["--max-memory", "100M", "--report", "report.json"], GROWS));
    let hog = read_pid("hog");
    let largest = format!(
        "and its max-memory is 100M; its largest process was pid {hog} (fixture grow 400 hog)"
    );
    run.output()
        .exits(125)
        .says(&largest)
        .says("stopped 3 processes");
    run.assert_empty();
    let report = read_json("report.json");
    assert_eq!(
        (&report["exceeded"]["limit"], &report["timed_out"]),
        (&json!("max_memory"), &json!(false))
    );
    assert!(
        number(&report["usage"]["peak_memory_bytes"]) > 100 << 20,
        "{report}"
    );
    if let Some(daemon) = &host.daemon {
        let found = daemon.call("processes.why", json!({"pid": hog}));
        assert_eq!(
            found["processes"][0]["ended"]["reap"]["trigger"], "max_memory",
            "{found}"
        );
    }
}

fn too_many_processes_end_the_job(mode: Mode) {
    let host = mode.set_up();
    let script = "fixture idle --ballast 20 --ready large & read -r _; for i in $(seq 30); do sleep 600 & done; wait";
    let mut run = Judge::capture(
        host.run(&["--max-processes", "10"], script)
            .stdin(Stdio::piped()),
    );
    let large = read_pid("large");
    drop(run.stdin.take());
    let largest = format!("and its max-processes is 10; its largest process was pid {large} ");
    run.output().exits(125).says(&largest);
    run.assert_empty();
}

/// A second job, which starts later and is over its limit, shows that the first has been sampled.
fn shared_pages_are_within_the_limit(mode: Mode) {
    let host = mode.set_up();
    let options = [
        "--max-memory",
        "150M",
        "--max-processes",
        "22",
        "--linger",
        "0",
    ];
    let mut run = host.run(&options, "fixture share 64 20 ready & read -r _; :");
    let mut run = Judge::capture(run.stdin(Stdio::piped()));
    read_pid("ready");
    host.run(&options, GROWS).run().exits(125);
    drop(run.stdin.take());
    run.output().exits(0).says("stopped 21 leftovers");
}

fn the_limit_holds_when_the_daemon_has_gone() {
    let mut daemon = Daemon::start(Source::Ebpf);
    let script = format!("echo $$ > began; read -r _; {GROWS}");
    let mut run = daemon.tracker(["run", "--max-memory", "100M", "sh", "-c", &script]);
    let mut run = Judge::capture(run.stdin(Stdio::piped()));
    read_pid("began");
    daemon.kill();
    drop(run.stdin.take());
    run.output().exits(125).says("its max-memory is 100M");
    run.assert_empty();
}

fn a_background_job_ends_at_its_limit_after_a_restart_too(mode: Mode) {
    let host = mode.set_up();
    let bg = |args: &[&str]| host.tracker(&[&["bg"], args].concat()).run();
    let assert_ends = || {
        let hog = read_pid("hog");
        bg(&["wait", "tests"]);
        let job = bg(&["list", "--json"]).exits(0).stdout;
        assert!(
            job.contains(r#""stopped_by":"limit""#) && job.contains("max_memory"),
            "{job}"
        );
        let notice = bg(&["notices", "--attention", "turn"]).exits(0).stdout;
        assert!(
            notice.contains(&format!("its largest process was pid {hog} (fixture grow")),
            "{notice}"
        );
        assert!(!procfs::is_live(hog) && !procfs::is_live(read_pid("small")));
        std::fs::remove_file("hog").unwrap();
    };
    bg(&[
        "start",
        "--name",
        "tests",
        "--max-memory",
        "100M",
        "sh",
        "-c",
        GROWS,
    ])
    .exits(0);
    assert_ends();
    bg(&["restart", "tests"]).exits(0);
    assert_ends();
}

fn a_bad_limit_is_refused() {
    for (option, cause) in [
        ("--max-memory=lots", "is not a size such as 512M"),
        ("--max-memory=512", "give a unit"),
        ("--max-memory=-1G", "is not a size"),
        ("--max-memory=99999999999T", "is not a size"),
        ("--max-processes=0", "--max-processes"),
    ] {
        tracker(["run", option, "touch", "ran"])
            .run()
            .exits(125)
            .says(cause);
    }
    assert!(!scratch("ran").exists());
}
