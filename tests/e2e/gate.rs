//! The gate: `run --strict` and its companions, and `check --pgid`.

use std::fs;

use tracker_tests::*;

use crate::mode::Mode;
use crate::run::LEAK;

pub fn tests(suite: &mut Suite) {
    Mode::each(suite, strict_fails_a_command_that_leaks, &[]);
    Mode::each(suite, only_include_kept_fails_a_kept_leftover, &[]);
    Mode::each(suite, timeout_ends_the_whole_job, &[]);
    Mode::each(suite, reaping_can_be_turned_off, &[]);
    suite.test(unset_drops_variables);
    suite.test(a_report_that_cannot_be_written_is_a_failure);
    suite.per_source(pgid_counts_the_process_group);
}

/// Runs to the end of `tracker run` itself, whatever still holds its output.
fn finish(command: &mut std::process::Command) -> (Judge, Option<i32>, String) {
    let stderr = scratch(fresh());
    let judge = Judge::spawn(command.stderr(fs::File::create(&stderr).unwrap()));
    let code = judge.wait().code();
    (judge, code, fs::read_to_string(stderr).unwrap())
}

fn report() -> Value {
    serde_json::from_slice(&fs::read("report.json").unwrap()).unwrap()
}

fn strict_fails_a_command_that_leaks(mode: Mode) {
    let host = mode.set_up();
    let strict =
        |script: &str| finish(&mut host.run(&["--strict", "--report", "report.json"], script));
    assert_eq!(strict("sleep 0.01 & wait").1, Some(0));
    assert_eq!(report()["gate"], "clean");

    let (judge, code, stderr) = strict(LEAK);
    let leftover = read_pid("leftover");
    assert_eq!(code, Some(125));
    assert!(
        stderr.contains(&leftover.to_string()) && stderr.contains("fixture"),
        "{stderr}"
    );
    judge.assert_empty();
    assert_eq!(
        (&report()["gate"], pids(&report()["terminated"])),
        (&json!("survivors"), vec![leftover])
    );

    let (judge, code, _) = strict("sleep 600 & exit 3");
    assert_eq!(code, Some(3));
    judge.assert_empty();
}

fn only_include_kept_fails_a_kept_leftover(mode: Mode) {
    let host = mode.set_up();
    for (options, code) in [
        (&["--strict"][..], 0),
        (&["--strict", "--include-kept"], 125),
    ] {
        let (judge, found, stderr) =
            finish(&mut host.run(options, &format!("TRACKER_KEEP=1 {LEAK}")));
        assert_eq!(
            (found, judge.is_empty()),
            (Some(code), code != 0),
            "{options:?}: {stderr}"
        );
        fs::remove_file("leftover").unwrap();
    }
}

fn timeout_ends_the_whole_job(mode: Mode) {
    let host = mode.set_up();
    let script = "trap '' TERM; (env -i $(command -v setsid) $(command -v sleep) 600 &); sleep 600";
    let (judge, code, _) =
        finish(&mut host.run(&["--timeout", "500ms", "--grace", "200ms"], script));
    assert_eq!(code, Some(124));
    judge.assert_empty();
    host.run(&["--timeout", "1h"], "exit 3").run().exits(3);
}

fn reaping_can_be_turned_off(mode: Mode) {
    let host = mode.set_up();
    for (options, code) in [(&[][..], 0), (&["--strict"], 125)] {
        let (judge, found, stderr) = finish(host.run(options, LEAK).env("TRACKER_REAP", "0"));
        let leftover = read_pid("leftover");
        assert!(
            found == Some(code) && stderr.contains(&leftover.to_string()),
            "{found:?}: {stderr}"
        );
        host.agent
            .iter()
            .for_each(crate::deferred::let_the_agent_act);
        assert_eq!(judge.left(), [leftover]);
        fs::remove_file("leftover").unwrap();
    }
}

fn unset_drops_variables() {
    let mut run = Mode::Scan.set_up().run(
        &["--unset", "A", "--unset", "B"],
        "echo ${A-gone} ${B-gone} $C",
    );
    assert_eq!(
        run.envs([("A", "a"), ("B", "b"), ("C", "c")])
            .run()
            .exits(0)
            .stdout,
        "gone gone c\n"
    );
}

fn a_report_that_cannot_be_written_is_a_failure() {
    let mut run = Mode::Scan
        .set_up()
        .run(&["--report", "no/such/report.json"], LEAK);
    let (judge, code, stderr) = finish(&mut run);
    assert!(
        code == Some(125) && stderr.contains("no/such/report.json"),
        "{code:?}: {stderr}"
    );
    judge.assert_empty();
}

fn pgid_counts_the_process_group(source: Source) {
    let agent = Agent::start(source);
    let mark = Mark::job();
    let group = Judge::finished(&mut sh(format!("exec setsid sh -c '{LEAK}'")));
    let pgid = group.pid().to_string();
    let check = || {
        agent
            .tracker(["check", "--json", "--marker", &mark.arg(), "--pgid", &pgid])
            .run()
    };
    agent.check(&mark).exits(0);
    assert_eq!(
        reasons(&check().exits(1).json()["survivors"]),
        [(read_pid("leftover"), "running")]
    );
    drop(group);
    check().exits(0);
}
