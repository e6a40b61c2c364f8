//! Attention, watches and the notice queue. Cooldowns are unit tests, in simulated time.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use tracker_tests::*;

use super::{Bg, each, words};

/// The flags, the script, and the notices that its end gives.
type Ending = (&'static str, &'static str, &'static [&'static str]);

pub fn tests(suite: &mut Suite) {
    let rows: [(&str, Ending); 10] = [
        ("success", ("", "true", &["turn end"])),
        ("failure", ("", "false", &["turn end"])),
        ("outside_kill", ("", "kill $$", &["context end"])),
        ("crash", ("", "ulimit -c 0; kill -SEGV $$", &["turn end"])),
        (
            "success_held",
            ("--on-success context", "true", &["context end"]),
        ),
        ("success_ignored", ("--on-success ignore", "true", &[])),
        (
            "failure_is_never_ignored",
            ("--on-failure ignore", "false", &["context end"]),
        ),
        ("kill_wakes", ("--on-kill turn", "kill $$", &["turn end"])),
        ("kill_ignored", ("--on-kill ignore", "kill $$", &[])),
        (
            "watch_is_never_ignored",
            (
                "--watch a --watch-attention ignore",
                "echo a",
                &["context match", "turn end"],
            ),
        ),
    ];
    for (name, row) in rows {
        suite.row(attention, name, row);
    }
    let rows: [(&str, (&str, &[&str])); 6] = [
        ("literal_and_once", ("--watch a.c", &["stdout a.c 1"])),
        ("regex", ("--watch-regex ^a[b-z]c", &["stdout abc"])),
        ("one_stream", ("--watch a.c --watch-stream stderr", &[])),
        (
            "other_stream",
            ("--watch oops --watch-stream stderr", &["stderr oops"]),
        ),
        (
            "cooling_down",
            ("--watch a.c --watch-repeat", &["stdout a.c 1"]),
        ),
        ("last_line_unfinished", ("--watch end", &["stdout end"])),
    ];
    for (name, row) in rows {
        suite.row(watch, name, row);
    }
    suite.test(an_asked_for_stop_is_context);
    suite.test(update_changes_watches_without_a_restart);
    suite.test(holds_back_more_than_twenty_a_minute);
    suite.test(streams_one_inbox_as_json_lines);
    suite.test(an_empty_inbox_is_none);
}

fn attention((flags, script, expected): Ending) {
    let bg = Bg::finished(flags, script);
    assert_eq!(bg.notices(), expected);
    assert!(bg.notices().is_empty(), "a notice is read once");
}

fn watch((flags, expected): (&str, &[&str])) {
    let script = "echo abc; echo a.c 1; echo a.c 2; echo oops >&2; printf end";
    let bg = Bg::finished(&format!("--on-success ignore {flags}"), script);
    assert_eq!(
        each(&bg.json("notices")["notices"], &["stream", "line"]),
        expected
    );
}

fn an_asked_for_stop_is_context() {
    for level in ["turn", "ignore"] {
        let bg = Bg::running(&format!("--on-success {level} --on-kill {level}"), "cat");
        bg.stdout("stop job");
        assert_eq!(bg.notices(), ["context end"]);
    }
}

/// Has `cat` echo a line. The update after it shows that the supervisor is done with that line.
fn echo(bg: &Bg, line: &str) {
    let written = bg.json(&format!("write job {line}"));
    bg.stdout(&format!(
        "wait job --for {line} --after {}",
        written["cursor"].as_str().unwrap()
    ));
    bg.stdout("update job --clear");
}

fn update_changes_watches_without_a_restart() {
    let bg = Bg::running("", "cat");
    let before = bg.job()["pid"].take();
    for (change, expected) in [
        ("--watch c", &["a", "b", "c"][..]),
        ("--replace --watch c", &["c"]),
        ("--remove a", &["b"]),
        ("--clear", &[]),
    ] {
        bg.stdout("update job --watch a --watch b");
        assert_eq!(
            each(
                &bg.json(&format!("update job {change}"))["watches"],
                &["pattern"]
            ),
            expected
        );
        echo(&bg, "abc");
        assert_eq!(each(&bg.json("notices")["notices"], &["pattern"]), expected);
    }
    assert_eq!(bg.job()["pid"], before);
}

fn holds_back_more_than_twenty_a_minute() {
    let bg = Bg::running("", "cat");
    let letters = "abcdefghijklmnopqrst";
    let twenty = String::from_iter(letters.chars().map(|letter| format!(" --watch {letter}")));
    for _ in 0..2 {
        bg.stdout(&format!("update job {twenty}"));
        bg.run("update job --watch more")
            .exits(2)
            .says("at most 20 watches");
        echo(&bg, letters);
    }
    assert_eq!(bg.notices(), ["turn match"; 20]);
    bg.stdout("stop job");
    assert_eq!(
        each(&bg.json("notices")["notices"], &["kind", "count"]),
        ["held_back 20", "end"]
    );
}

fn streams_one_inbox_as_json_lines() {
    let bg = Bg::finished("", "true");
    let mut host = Judge::spawn(
        bg.command("notices --follow --json --inbox mine")
            .stdout(Stdio::piped()),
    );
    let mut lines = BufReader::new(host.stdout.take().unwrap()).lines();
    let mut next = || {
        let notice = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        words(&notice, &["name", "attention", "message"])
    };
    bg.start(
        "--inbox mine --watch Password",
        "printf Password:; read _; exit 3",
    );
    assert_eq!(next(), "job turn `Password` matched on stdout: Password:");
    bg.stdout("write job none");
    assert_eq!(next(), "job turn exited with code 3");
    assert_eq!(
        each(&bg.json("notices")["notices"], &["message"]),
        ["exited with code 0"]
    );
}

fn an_empty_inbox_is_none() {
    let bg = Bg::default();
    let run = |words| bg.command(words).env("TRACKER_INBOX", "").run().exits(0);
    run("start --name job -- true");
    assert_eq!(bg.ended()["inbox"], Value::Null);
    let notices = run("notices --json").json()["notices"].take();
    assert_eq!(each(&notices, &["name"]), ["job"]);
}
