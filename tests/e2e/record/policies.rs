//! The limits in a policy, which stop only a job's largest branch.

use std::process::Command;

use tracker_tests::*;

use super::text;
use crate::leaks::script;
use crate::metrics::Samples;
use crate::policies::policy;
use crate::sandboxes::Sandbox;
use crate::state::{history, wait_until_recorded};

pub fn tests(suite: &mut Suite) {
    for (name, owner) in [("first_process", "first-process"), ("launcher", "launcher")] {
        suite
            .row(stops_the_test_run_alone, name, owner)
            .needs([Need::Bpf]);
    }
    suite.test(counts_processes).needs([Need::Bpf]);
    suite.test(report_mode_signals_nothing).needs([Need::Bpf]);
    for (name, row) in OBSTACLES {
        suite
            .row(never_goes_on_to_a_smaller_branch, name, row)
            .needs([Need::Bpf]);
    }
    suite
        .test(a_job_with_an_unknown_owner_is_left)
        .needs([Need::Bpf]);
    suite
        .test(a_sandbox_cannot_end_a_branch_outside)
        .needs([Need::Bpf, Need::Program("nsenter")]);
    suite.test(a_limit_needs_a_policy_and_a_unit);
}

const ON: &str = "auto-reap = \"on\"\nmax-memory = \"120M\"";
const DEV_SERVER: &str = "fixture idle --ballast 40 --listen dev.tcp --ready server";
const TEST_RUN: &str =
    "sh -c 'echo $$ > runner; fixture grow 300 first & fixture grow 300 second; :'";

fn daemon_with(mark: &Mark, keys: &str) -> Daemon {
    Daemon::with(Source::Ebpf)
        .config(policy(mark, keys))
        .start()
}

fn warnings(daemon: &Daemon) -> String {
    daemon.call("daemon.status", json!({}))["warnings"].to_string()
}

/// The stand-in runs itself anew as its own child, as Gemini CLI does, and that child runs the tools.
fn stops_the_test_run_alone(owner: &'static str) {
    let mark = Mark::private();
    let daemon = daemon_with(&mark, &format!("{ON}\nowner = {owner:?}"));
    let tool = if owner == "launcher" {
        mark.arg()
    } else {
        String::new()
    };
    let relaunch = r#"[ "$1" ] || { "$0" again; exit; }"#;
    let tools = format!(
        "{tool} {DEV_SERVER} & until [ -s server ]; do sleep 0.01; done; {tool} {TEST_RUN}"
    );
    let mut assistant = Command::new(script(
        "gemini",
        &format!("{relaunch}; echo $$ > inner; {tools}; echo $$ > after; wait"),
    ));
    if tool.is_empty() {
        assistant.mark(&mark);
    }
    let job = Judge::spawn(&mut assistant);
    let mut test_run = ["runner", "first", "second"].map(read_pid);
    read_pid("after");
    wait_until_recorded(&daemon, &mark);
    let mut wanted = [job.pid(), read_pid("inner"), read_pid("server")];
    wanted.sort_unstable();
    test_run.sort_unstable();
    assert_eq!(job.left(), wanted);
    let [reap] = &history(&daemon, &mark)[..] else {
        panic!("not one reap")
    };
    assert_eq!(
        (&reap["trigger"], &reap["result"]["outcome"]),
        (&json!("max_memory"), &json!("clean"))
    );
    assert!(
        pids(&reap["result"]["terminated"])
            .iter()
            .all(|pid| test_run.contains(pid)),
        "{reap}"
    );
    let why = daemon
        .tracker(["why", &read_pid("first").to_string()])
        .run()
        .exits(0)
        .stdout;
    assert!(
        why.contains("its max-memory is 120M; its largest branch has"),
        "{why}"
    );
    assert_eq!(daemon.pending_reaps(), 0);
}

fn counts_processes() {
    let mark = Mark::private();
    let daemon = daemon_with(&mark, "auto-reap = \"on\"\nmax-processes = 12");
    let script = format!("{DEV_SERVER} & sh -c 'for i in $(seq 20); do sleep 600 & done'; wait");
    let job = Judge::spawn(sh(script).mark(&mark));
    wait_until_recorded(&daemon, &mark);
    let left = job.left();
    assert!(
        left.len() == 2 && left.contains(&read_pid("server")),
        "{left:?}"
    );
    assert_eq!(history(&daemon, &mark)[0]["trigger"], "max_processes");
}

fn report_mode_signals_nothing() {
    let mark = Mark::private();
    let daemon = daemon_with(&mark, &ON.replace("\"on\"", "\"report\""));
    let job = Judge::spawn(sh(format!("{DEV_SERVER} & fixture grow 150 hog; :")).mark(&mark));
    wait_until_recorded(&daemon, &mark);
    // A later job's report shows that the first has been looked at again.
    let later = Mark::of(&mark.name);
    let _sentinel = Judge::spawn(sh("fixture grow 200 later; :").mark(&later));
    wait_until_recorded(&daemon, &later);
    let [report] = &history(&daemon, &mark)[..] else {
        panic!("not one report")
    };
    assert_eq!(
        (&report["report_only"], pids(&report["result"]["survivors"])),
        (&json!(true), vec![read_pid("hog")])
    );
    assert_eq!((job.left().len(), warnings(&daemon).as_str()), (3, "[]"));
}

/// What runs beside the dev server once `go` is there, and the reason that nothing is stopped.
const OBSTACLES: [(&str, (&str, &str)); 4] = [
    (
        "kept",
        (
            "TRACKER_KEEP=1 fixture grow 150 large; :",
            "it was started with a keep entry",
        ),
    ),
    (
        "in_use",
        (
            "fixture idle --listen large.tcp --ready large --ballast 70; :",
            "it is in use",
        ),
    ),
    (
        "kept_beside_a_sibling",
        (
            "sh -c 'sleep 600 & TRACKER_KEEP=1 fixture grow 150 large &'; wait",
            "it was started with a keep entry",
        ),
    ),
    (
        "owner",
        ("exec fixture grow 150 large", "is larger than any branch"),
    ),
];

fn never_goes_on_to_a_smaller_branch((large, reason): (&'static str, &'static str)) {
    let mark = Mark::private();
    let daemon = daemon_with(&mark, ON);
    let script = format!(
        "{DEV_SERVER} & (until [ -e go ]; do sleep 0.01; done; exec fixture idle --ballast 20) & {large}"
    );
    let job = Judge::spawn(sh(script).mark(&mark));
    let _client = large
        .contains("--listen")
        .then(|| Judge::idle_with(|idle| idle.args(["--connect", "large.tcp"])));
    let wanted = ["server", "large"].map(read_pid);
    write_file("go", "");
    wait_until_recorded(&daemon, &mark);
    let report = history(&daemon, &mark).remove(0);
    assert!(
        text(&report["why"]).contains(reason) && report["report_only"] == true,
        "{report}"
    );
    assert!(warnings(&daemon).contains(reason), "{}", warnings(&daemon));
    assert_eq!(
        Samples::of(&daemon).get(r#"tracker_policy_warning{cause="limit_blocked"}"#),
        1.0
    );
    assert!(
        daemon
            .tracker(["history"])
            .run()
            .stdout
            .contains("nothing was stopped, since")
    );
    assert!(wanted.iter().all(|pid| job.left().contains(pid)));

    job.signal(wanted[1], Signal::KILL);
    wait_until("the warning has gone", || warnings(&daemon) == "[]");
    assert!(job.left().contains(&wanted[0]));
}

fn a_job_with_an_unknown_owner_is_left() {
    let mark = Mark::private();
    let job = Judge::spawn(sh("fixture idle --ballast 150 --ready large; :").mark(&mark));
    read_pid("large");
    let daemon = daemon_with(&mark, ON);
    wait_until("it warns", || {
        warnings(&daemon).contains("the job's owner is not known")
    });
    assert_eq!(job.left().len(), 2);
}

fn a_sandbox_cannot_end_a_branch_outside() {
    let mark = Mark::private();
    let daemon = daemon_with(&mark, ON);
    let outside = Judge::spawn(sh("fixture idle --ballast 80 --ready outside; :").mark(&mark));
    read_pid("outside");
    let sandbox = Sandbox::new(&daemon);
    let crowd = "for i in 1 2 3 4 5; do fixture idle --ballast 25 & done; wait";
    sandbox
        .run(&format!("{} sh -c '{crowd}' &", mark.arg()))
        .exits(0);
    wait_until_recorded(&daemon, &mark);
    assert_eq!(outside.left().len(), 2);
}

fn a_limit_needs_a_policy_and_a_unit() {
    for (keys, cause) in [
        (
            "max-memory = \"2G\"",
            "max-memory: this does nothing without auto-reap",
        ),
        (
            "max-processes = 9",
            "max-processes: this does nothing without auto-reap",
        ),
        ("auto-reap = \"on\"\nmax-memory = \"2048\"", "give a unit"),
        (
            "auto-reap = \"on\"\nmax-memory = 2048",
            "max-memory: invalid type",
        ),
        ("auto-reap = \"on\"\nmax-processes = 0", "must be from 1"),
    ] {
        let file = write_file("tracker.toml", policy(&Mark::private(), keys));
        tracker(["daemon", "--check", "--config"])
            .arg(file)
            .run()
            .exits(2)
            .says(cause);
    }
}
