//! What `run` tells of the processes that its command left.

use std::fs;
use std::process::Stdio;

use tracker_tests::*;

use super::{read_json, text};
use crate::leaks::here;
use crate::mode::Mode;

pub fn tests(suite: &mut Suite) {
    Mode::each(suite, each_has_its_command_directory_ports_and_test, &[]);
    for mode in [Mode::Daemon(Source::Ebpf), Mode::Probes] {
        suite
            .row(the_test_outlasts_the_environment, mode.name(), mode)
            .needs(mode.needs())
            .needs([Need::Program("perl")]);
        suite
            .row(
                pytest_with_xdist_names_both_leaking_tests,
                mode.name(),
                mode,
            )
            .needs(mode.needs())
            .needs([Need::Checkout, Need::Program("python3")])
            .slow();
    }
    suite.per_source(a_configured_name_is_a_label_and_no_marker);
    suite
        .test(a_younger_daemon_reads_the_name)
        .needs([Need::Bpf]);
    suite.test(a_report_alone_describes_them_too);
}

const AT_ONCE: [&str; 5] = ["--strict", "--linger", "0", "--report", "report.json"];

#[track_caller]
fn leftover(pid: u32) -> Value {
    let report = read_json("report.json");
    let mut all = report["leftovers"].as_array().unwrap().iter();
    all.find(|one| one["pid"] == pid)
        .unwrap_or_else(|| panic!("no {pid} in {report}"))
        .clone()
}

/// Waits until the file is there.
fn until(file: &str) -> String {
    format!("until [ -s {file} ]; do sleep 0.01; done")
}

fn each_has_its_command_directory_ports_and_test(mode: Mode) {
    let host = mode.set_up();
    let script = format!(
        r#"mkdir web; cd web
        PYTEST_CURRENT_TEST="$(printf 'tests/a.py::b[\033[2J] (call)')" fixture idle --listen ../web.tcp --ready ../server -- --token hunter2 &
        cd ..; NEXTEST_TEST_NAME=db::opens NEXTEST_BINARY_ID=shop fixture idle --ready helper &
        fixture idle --ready plain &
        {}; {}; {}"#,
        until("server"),
        until("helper"),
        until("plain")
    );
    let output = host.run(&AT_ONCE, &script).run().exits(125);
    let [server, helper, plain] =
        ["server", "helper", "plain"].map(|name| leftover(read_pid(name)));
    let address = fs::read_to_string("web.tcp").unwrap();
    let port: u16 = address.trim().rsplit(':').next().unwrap().parse().unwrap();
    assert_eq!(
        (&server["ports"], &server["directory"]),
        (&json!([port]), &json!(here().join("web")))
    );
    assert!(
        text(&server["command"]).ends_with("--ready ../server -- --token ***"),
        "{server}"
    );
    assert_eq!(
        [&server["test"], &helper["test"], &plain["test"]],
        [
            &json!("tests/a.py::b[\x1b[2J] (call)"),
            &json!("shop db::opens"),
            &Value::Null
        ]
    );
    let output = output
        .says(&format!(
            "on port {port}, in {}, started by tests/a.py::b[",
            here().join("web").display()
        ))
        .says("started by shop db::opens");
    assert!(
        !output.stderr.contains(['\x1b']) && !output.stderr.contains("hunter2"),
        "{output:#?}"
    );
}

fn the_test_outlasts_the_environment(mode: Mode) {
    let host = mode.set_up();
    let script = format!(
        r#"PYTEST_CURRENT_TEST=first sh -c 'env -i $(command -v fixture) idle --ready bare &'
        PYTEST_CURRENT_TEST=second perl -e '$0 = "w" x 100000; open F, ">titled"; print F "$$\n"; close F; sleep 600' &
        PYTEST_CURRENT_TEST=first sh -c 'PYTEST_CURRENT_TEST=third fixture idle --ready inner &'
        {}; {}; {}"#,
        until("bare"),
        until("titled"),
        until("inner")
    );
    host.run(&AT_ONCE, &script).run().exits(125);
    let tests = ["bare", "titled", "inner"].map(|name| leftover(read_pid(name))["test"].take());
    assert_eq!(tests, ["first", "second", "third"]);
}

const SUITE: &str = r#"
import subprocess, sys
import pytest

def test_server():
    subprocess.Popen([sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "0"], start_new_session=True)

def test_workers():
    subprocess.run("for i in $(seq 25); do sleep 600 & done", shell=True)

@pytest.mark.parametrize("number", range(6))
def test_tidy(number):
    subprocess.run(["true"])
"#;

fn pytest_with_xdist_names_both_leaking_tests(mode: Mode) {
    let pytest = peers::python_with_pytest();
    write_file("test_shop.py", SUITE);
    let host = mode.set_up();
    let mut run = host.tracker(&["run", "--strict", "--linger", "500ms", "--"]);
    let output = run
        .arg(pytest)
        .args(["-m", "pytest", "-q", "-n", "2"])
        .run()
        .exits(125);
    assert!(output.stdout.contains("8 passed"), "{output:#?}");
    let output = output
        .says("stopped 26 leftovers")
        .says("started by test_shop.py::test_server (call)")
        .says("started by test_shop.py::test_workers (call)");
    assert!(!output.stderr.contains("test_tidy"), "{output:#?}");
}

fn a_configured_name_is_a_label_and_no_marker(source: Source) {
    let name = Mark::private().name;
    let daemon = Daemon::with(source)
        .config(format!("test-variables = [{name:?}]"))
        .start();
    let nested = String::from_iter((0..20).map(|case| format!("env {name}=case-{case} ")));
    let script = format!(
        "{nested} fixture idle --ready deep & {}; read -r _; :",
        until("deep")
    );
    let mut run = daemon.tracker(["run"]);
    let mut run = Judge::capture(
        run.args(AT_ONCE)
            .args(["sh", "-c", &script])
            .stdin(Stdio::piped()),
    );
    let deep = read_pid("deep");
    assert!(!daemon.process(deep)["marks"].to_string().contains(&name));
    drop(run.stdin.take());
    run.output().exits(125).says("started by case-19");
    assert_eq!(read_json("report.json")["outcome"], "clean");
    let history = daemon.call("jobs.history", json!({})).to_string();
    assert!(
        history.contains("--ready deep") && !history.contains("case-19"),
        "{history}"
    );

    daemon.write_config("test-variables = [\"A B\"]");
    let mut check = tracker(["daemon", "--check", "--config"]);
    check
        .arg(daemon.config_file())
        .run()
        .exits(2)
        .says(":1: test-variables: a variable's name cannot hold ' '");
}

fn a_younger_daemon_reads_the_name() {
    let (mut daemon, mark) = (Daemon::with(Source::Ebpf).pinned().start(), Mark::job());
    let _job = Judge::idle_with(|idle| idle.env("PYTEST_CURRENT_TEST", "early").mark(&mark));
    daemon.members(&mark);
    daemon.restart();
    let verdict = daemon.call(
        "jobs.reap",
        json!({"marker": mark.json(), "leftovers": true}),
    );
    assert_eq!(verdict["leftovers"][0]["test"], "early", "{verdict}");
}

fn a_report_alone_describes_them_too() {
    let script = format!(
        "PYTEST_CURRENT_TEST=case fixture idle --ready left >/dev/null 2>&1 & {}",
        until("left")
    );
    let mut run = tracker(["run"]);
    let mut run = Judge::capture(
        run.args(AT_ONCE)
            .args(["sh", "-c", &script])
            .env("TRACKER_REAP", "0"),
    );
    run.output().exits(125).says("started by case");
    assert_eq!(run.left(), [read_pid("left")]);
    assert_eq!(leftover(read_pid("left"))["test"], "case");
}
