//! Over MCP, a name is first the session's own.

use tracker_tests::*;

use super::mcp_server::{SDK_NEEDS, Server, run_sdk_script};
use super::{Bg, each, state, words};

pub fn tests(suite: &mut Suite) {
    suite
        .test(sdk_clients_use_the_same_names_at_once)
        .needs(SDK_NEEDS)
        .slow();
    suite.test(a_shell_reads_a_sessions_job_and_changes_it_only_by_id);
    suite.test(a_session_reaches_the_shells_job_unless_it_has_its_own);
    suite.test(a_kept_job_passes_to_the_project);
    suite.test(a_restarted_job_still_ends_with_its_session);
    suite.test(the_store_is_the_same_without_xdg_state_home);
}

fn start(server: &mut Server, keep: bool) -> String {
    let started = server.call(
        "start",
        json!({"name": "job", "command": "cat", "keep": keep}),
    );
    words(&started["job"], &["id"])
}

fn sdk_clients_use_the_same_names_at_once() {
    sh("mkdir -p one/.git one/src two && touch one/.git/HEAD")
        .run()
        .exits(0);
    run_sdk_script(&Bg::default(), "sdk-sessions.mjs");
}

fn a_shell_reads_a_sessions_job_and_changes_it_only_by_id() {
    let (bg, mut server) = (Bg::default(), Server::alone());
    let id = start(&mut server, false);
    for change in [
        "stop job",
        "write job hi",
        "update job --clear",
        "clear job",
    ] {
        bg.run(change).exits(2).says(&id);
    }
    assert!(bg.stdout("list").contains(&id));
    bg.stdout(&format!("write {id} hi --close"));
    bg.stdout("wait job");
    assert_eq!(bg.stdout("output job"), "hi\n");
    assert_eq!(bg.notices(), [""; 0]);
    assert_eq!(bg.json("clear")["cleared"], json!([]));
    assert_eq!(
        each(&server.call("notices", json!({}))["notices"], &["id"]),
        [&*id]
    );

    let mut second = Server::alone();
    let other = start(&mut second, false);
    bg.run("wait job").exits(2).says(&id).says(&other);
}

fn a_session_reaches_the_shells_job_unless_it_has_its_own() {
    let (bg, mut server) = (Bg::running("", "cat"), Server::alone());
    server.call("write", json!({"name": "job", "text": "shared\n"}));
    bg.stdout("wait job --for shared");
    let own = start(&mut server, false);
    for _ in 0..2 {
        assert_eq!(
            server.call("stop", json!({"name": "job"}))["job"]["id"],
            own
        );
    }
    bg.stdout("write job --close");
    assert_eq!(state(&bg.ended()), "exited exit 0");
    assert_eq!(server.call("clear", json!({}))["cleared"], json!(["job"]));
    assert_eq!(bg.stdout("output job"), "shared\n");
}

fn a_kept_job_passes_to_the_project() {
    let [mut first, mut second, mut later] = [(); 3].map(|()| Server::alone());
    let ids = [&mut first, &mut second].map(|server| start(server, true));
    later.refuses("stop", json!({"name": "job"}), &ids[0]);
    for server in [&first, &second] {
        server.judge.signal(server.judge.pid(), Signal::KILL);
        server.judge.wait();
    }
    later.refuses("stop", json!({"name": "job"}), "several jobs");
    later.call("stop", json!({"name": ids[0]}));
    Bg::default()
        .run("start --name job -- true")
        .exits(2)
        .says("already running");
    assert_eq!(
        later.call("stop", json!({"name": "job"}))["job"]["id"],
        ids[1]
    );
}

fn a_restarted_job_still_ends_with_its_session() {
    let (bg, mut server) = (Bg::default(), Server::alone());
    let running = start(&mut server, false);
    let second = words(&bg.json(&format!("restart {running}")), &["id"]);
    server.call("stop", json!({"name": "job"}));
    let third = bg.json(&format!("restart {second}"));
    assert_eq!(server.call("list", json!({}))["jobs"][0]["id"], third["id"]);
    server.judge.signal(server.judge.pid(), Signal::KILL);
    assert_eq!(
        words(&bg.ended(), &["id", "stopped_by"]),
        words(&third, &["id"]) + " ends_with"
    );
}

fn the_store_is_the_same_without_xdg_state_home() {
    let mut server = Server::alone();
    let shell = |words| {
        let mut command = Bg::default().command(words);
        command
            .env("XDG_STATE_HOME", scratch("state"))
            .run()
            .exits(0)
            .json()
    };
    shell("start --json --name shells -- cat");
    start(&mut server, false);
    assert_eq!(
        each(&shell("list --json")["jobs"], &["name"]),
        ["shells", "job"]
    );
    assert_eq!(
        each(&server.call("list", json!({}))["jobs"], &["name"]),
        ["job", "shells"]
    );
}
