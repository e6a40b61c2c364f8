//! `--env`, whose values reach the job and nothing else.

use std::process::Command;

use tracker_tests::*;

use super::mcp_server::Server;
use super::{Bg, each};

pub fn tests(suite: &mut Suite) {
    suite.test(outlast_a_restart_and_are_never_stored);
    suite.test(a_session_remembers_them_for_a_finished_job);
    suite.test(a_command_with_a_secret_is_restarted_only_while_it_runs);
    suite.test(a_waiting_client_does_not_show_them);
    suite.test(errors_quote_no_value);
}

/// Shows the variables without putting the secret, `A`, in the log.
const SHOW: &str = "echo got ${#A} $B; cat";

#[track_caller]
fn assert_not_stored(secret: &str) {
    Command::new("grep")
        .args(["-rqF", secret, "."])
        .run()
        .exits(1);
}

fn outlast_a_restart_and_are_never_stored() {
    let (bg, secret) = (Bg::default(), fresh());
    let line = |b| format!("got {} {b}\n", secret.len());
    let mut start = bg.starter(&format!("--env A={secret} --env B --wait-for got"), SHOW);
    start.env("B", "x=y").run().exits(0);
    assert_eq!(bg.stdout("output job"), line("x=y"));
    assert_eq!(bg.stdout("restart job --env B=2 --wait-for got"), line("2"));
    assert_eq!(bg.stdout("restart job --wait-for got"), line("2"));
    bg.stdout("stop job");
    bg.run("restart job --env B=3")
        .exits(2)
        .says("again with --env (`env` in MCP): A\n");
    assert_eq!(
        bg.stdout(&format!(
            "restart job --env A={secret} --env B=3 --wait-for got"
        )),
        line("3")
    );
    assert!(!bg.stdout("list --json").contains(&secret));
    assert_not_stored(&secret);
}

fn a_session_remembers_them_for_a_finished_job() {
    let (mut server, secret) = (Server::alone(), fresh());
    let start =
        json!({"name": "job", "command": SHOW, "env": {"A": secret, "B": 1}, "wait_for": "got"});
    let mut shown = server.call("start", start).to_string();
    for (env, b) in [(json!(null), 1), (json!({"B": "2"}), 2), (json!({}), 2)] {
        server.call("stop", json!({"name": "job"}));
        let again = server.call(
            "restart",
            json!({"name": "job", "env": env, "wait_for": "got"}),
        );
        assert_eq!(again["line"], format!("got {} {b}", secret.len()));
        shown += &again.to_string();
    }
    assert!(!shown.contains(&secret));
    assert_not_stored(&secret);
}

fn a_command_with_a_secret_is_restarted_only_while_it_runs() {
    let (bg, secret) = (Bg::default(), fresh());
    bg.starter("", "echo got ${#1}; cat")
        .args(["--token", &secret])
        .run()
        .exits(0);
    assert_eq!(
        bg.stdout("restart job --wait-for got"),
        format!("got {}\n", secret.len())
    );
    bg.stdout("stop job");
    bg.run("restart job")
        .exits(2)
        .says("its command was not stored");
    assert_not_stored(&secret);
}

fn a_waiting_client_does_not_show_them() {
    let (bg, secret, mark) = (Bg::default(), fresh(), Mark::job());
    let mut start = bg.starter(
        &format!("--env A={secret} --wait-for never"),
        "exec fixture idle --ready up",
    );
    let _client = Judge::spawn(start.mark(&mark));
    read_pid("up");
    let listed = tracker(["ps", "--json", "--marker", &mark.arg()])
        .run()
        .stdout;
    assert!(
        listed.contains("--env A=***") && !listed.contains(&secret),
        "{listed}"
    );
}

fn errors_quote_no_value() {
    let (bg, mut server, secret) = (Bg::default(), Server::alone(), fresh());
    for (word, cause) in [
        (secret.clone(), "--env takes NAME=VALUE"),
        (format!("={secret}"), "a variable's name"),
        (format!("A:{secret}"), "a variable's name"),
        (format!("TRACKER_JOB={secret}"), "the job's own mark"),
        (format!("TRACKER_KEEP={secret}"), "`keep`"),
    ] {
        let refused = bg
            .starter(&format!("--env {word}"), "true")
            .run()
            .exits(2)
            .says(cause);
        assert!(!refused.stderr.contains(&secret));
    }
    for (env, cause) in [
        (json!(format!("A={secret}")), "is an object"),
        (json!({"A": [secret]}), "is a string"),
        (json!({format!("A={secret}"): ""}), "a variable's name"),
        (json!({"A": format!("{secret}\0")}), "NUL"),
        (json!({"A": secret.repeat(1 << 15)}), "128 KiB"),
    ] {
        let start = json!({"name": "job", "command": "true", "env": env});
        assert!(!server.refuses("start", start, cause).contains(&secret));
    }
    assert_eq!(each(&bg.json("list")["jobs"], &["name"]), [""; 0]);
}
