//! `tracker mcp`, through the official SDK and on the wire.

use tracker_tests::*;

use super::mcp_server::{SDK_NEEDS, Server, run_sdk_script};
use super::{Bg, each, pid, state};

pub fn tests(suite: &mut Suite) {
    suite
        .test(a_long_wait_reports_progress)
        .needs(SDK_NEEDS)
        .slow();
    suite.test(only_tools_that_change_nothing_are_called_harmless);
    suite
        .row(the_sdk_drives_a_dev_server, "alone", None)
        .needs(SDK_NEEDS)
        .slow();
    suite
        .row(the_sdk_drives_a_dev_server, "ebpf", Some(Source::Ebpf))
        .needs(SDK_NEEDS)
        .needs([Need::Bpf])
        .slow();
    for (name, signal) in [
        ("stdin_ends", None),
        ("term", Some(Signal::TERM)),
        ("kill", Some(Signal::KILL)),
    ] {
        suite.row(its_jobs_end_with_it_unless_kept, name, signal);
    }
    suite
        .test(shows_trees_and_orphans_and_reaps_only_its_users_jobs)
        .needs([Need::Bpf]);
    suite.test(finds_and_stops_a_leak).needs([Need::Bpf]);
    suite.test(reap_leaves_what_is_in_use_unless_forced);
    suite.test(adopts_a_process_with_no_daemon);
    suite.test(its_own_notices_ride_along_once);
    suite.test(a_wait_blocks_no_other_call_and_can_be_cancelled);
    suite.test(replies_are_bounded_and_free_of_escapes);
    suite.test(a_variable_in_the_programs_place_is_not_shown);
    suite.test(bad_calls_get_errors_that_name_the_cause);
}

fn the_sdk_drives_a_dev_server(source: Option<Source>) {
    let bg = Bg::on(source);
    run_sdk_script(&bg, "sdk-client.mjs");
    assert!(
        bg.stdout("output dev --raw").contains('\x1b'),
        "the server printed no escapes to remove"
    );
}

fn a_long_wait_reports_progress() {
    run_sdk_script(&Bg::default(), "sdk-progress.mjs");
}

fn only_tools_that_change_nothing_are_called_harmless() {
    let mut server = Server::alone();
    server.request("tools/list", json!({}));
    let tools = server.reply()["tools"].take();
    let with = |hint: &str, value: bool| {
        let tools = tools.as_array().unwrap().iter();
        let tools = tools.filter(|tool| tool["annotations"][hint] == value);
        each(&tools.cloned().collect(), &["name"])
    };
    let harmless = ["list", "output", "wait", "tree", "orphaned_jobs", "leaks"];
    assert_eq!(with("readOnlyHint", true), harmless);
    assert_eq!(with("destructiveHint", false), harmless);
    assert_eq!(with("openWorldHint", true), ["start", "restart", "write"]);
}

fn its_jobs_end_with_it_unless_kept(signal: Option<Signal>) {
    let (bg, mut server) = (Bg::default(), Server::alone());
    server.call(
        "start",
        json!({"name": "job", "command": "setsid sleep 600 & echo up; wait", "wait_for": "up"}),
    );
    let kept = server.call(
        "start",
        json!({"name": "kept", "command": "sleep", "args": ["600"], "keep": true}),
    );
    match signal {
        Some(signal) => server.judge.signal(server.judge.pid(), signal),
        None => server.judge.stdin = None,
    }
    server.judge.wait();
    let job = if signal == Some(Signal::KILL) {
        bg.ended()
    } else {
        bg.job()
    };
    assert_eq!(state(&job), "killed signal 15");
    assert!(
        server
            .judge
            .wait_left(2)
            .contains(&pid(&kept["job"]["pid"]))
    );
}

fn shows_trees_and_orphans_and_reaps_only_its_users_jobs() {
    let (daemon, user, mark) = (Daemon::start(Source::Ebpf), User::nth(0), Mark::job());
    let leak = Judge::finished(sh("sleep 600 &").mark(&mark).user(user));
    let mut as_root = Server::start(&mut daemon.tracker(["mcp"]));
    assert_eq!(
        as_root.call("reap", json!({"mark": mark.arg()}))["terminated"],
        json!([])
    );

    let mut server = Server::start(daemon.tracker(["mcp"]).user(user));
    let job = server.call(
        "start",
        json!({"name": "job", "command": "sleep", "args": ["601"]}),
    );
    wait_until("the job is through its exec", || {
        let tree = server.call("tree", json!({"name": "job"}));
        each(&tree["processes"], &["label"]) == ["sleep 601"]
    });
    assert!(pids(&server.call("tree", json!({}))["processes"]).contains(&pid(&job["job"]["pid"])));
    let orphans = server.call("orphaned_jobs", json!({}));
    assert_eq!(each(&orphans["jobs"], &["value"]), [mark.value.as_str()]);

    server.call("reap", json!({"mark": mark.arg(), "dry_run": true}));
    assert!(!leak.is_empty());
    assert_eq!(
        server.call("reap", json!({"mark": mark.arg()}))["outcome"],
        "clean"
    );
    leak.assert_empty();
}

fn finds_and_stops_a_leak() {
    let (daemon, user) = (Daemon::start(Source::Ebpf), User::nth(0));
    let script = "(fixture idle --ready leak &); exec fixture idle --ready work";
    let job = Judge::spawn(sh(script).mark(&Mark::job()).user(user));
    let [leak, work] = ["leak", "work"].map(read_pid);
    let mut server = Server::start(daemon.tracker(["mcp"]).user(user));
    assert_eq!(
        pids(&server.call("leaks", json!({"dir": "."}))["leaks"]),
        [leak]
    );
    for (tool, arguments, cause) in [
        ("reap", json!({"leak": work}), "not the pid of a leak"),
        ("leaks", json!({"dir": "typo"}), "typo"),
    ] {
        server.refuses(tool, arguments, cause);
    }
    server.call("reap", json!({"leak": leak}));
    assert_eq!(job.left(), [work]);
}

fn reap_leaves_what_is_in_use_unless_forced() {
    let (mut server, mark) = (Server::alone(), Mark::job());
    let job = Judge::idle_with(|idle| idle.args(["--listen", "s.tcp"]).mark(&mark));
    let _user = crate::dependents::client("s.tcp");
    let verdict = server.call("reap", json!({"mark": mark.arg()}));
    crate::dependents::assert_spared(&verdict, job.pid(), "is connected");
    server.call("reap", json!({"mark": mark.arg(), "force": true}));
    job.assert_empty();
}

fn adopts_a_process_with_no_daemon() {
    let (mut server, process) = (Server::alone(), Judge::spawn(&mut sh("exec sleep 600")));
    server.call("adopt", json!({"name": "job", "pid": process.pid()}));
    assert_eq!(
        state(&server.call("stop", json!({"name": "job"}))["job"]),
        "killed lost"
    );
    process.assert_empty();
}

fn its_own_notices_ride_along_once() {
    let (bg, mut server) = (Bg::finished("", "true"), Server::alone());
    let started = server.call(
        "start",
        json!({"name": "own", "command": "cat; exit 2", "watches": [{"pattern": "old"}]}),
    );
    server.call(
        "update",
        json!({"name": "own", "clear": true, "add": [{"pattern": "n.w", "regex": true}]}),
    );
    let id = started["job"]["id"].as_str().unwrap();
    bg.stdout(&format!("write {id} old-new --close"));
    bg.run("wait own").exits(2);
    let notices = each(
        &server.call("list", json!({}))["notices"],
        &["name", "attention", "message"],
    );
    assert_eq!(
        notices,
        [
            "own turn `n.w` matched on stdout: old-new",
            "own turn exited with code 2"
        ]
    );
    assert_eq!(server.call("notices", json!({}))["notices"], json!([]));
    assert_eq!(each(&bg.json("notices")["notices"], &["name"]), ["job"]);
    assert_eq!(
        server.call("clear", json!({"names": ["own"]}))["cleared"],
        json!(["own"])
    );
}

fn a_wait_blocks_no_other_call_and_can_be_cancelled() {
    let mut server = Server::alone();
    server.call("start", json!({"name": "job", "command": "cat"}));
    let waiting = server.request(
        "tools/call",
        json!({"name": "wait", "arguments": {"name": "job", "timeout_seconds": 600}}),
    );
    assert_eq!(
        server.call("wait", json!({"name": "job", "timeout_seconds": 0}))["outcome"],
        "timeout"
    );
    server.send(json!({"method": "notifications/cancelled", "params": {"requestId": waiting}}));
    let cursor = server.call("write", json!({"name": "job", "text": "hi\n"}))["cursor"].take();
    assert_eq!(
        server.call(
            "wait",
            json!({"name": "job", "pattern": "h", "after": cursor})
        )["line"],
        "hi"
    );
    assert_eq!(
        each(
            &server.call("stop", json!({"name": "job"}))["notices"],
            &["attention"]
        ),
        ["context"]
    );
}

fn replies_are_bounded_and_free_of_escapes() {
    let mut server = Server::alone();
    let command = "seq -f '\x1b[31m\"\\%060g\x1b[0m' 5000 >&2";
    server.call("start", json!({"name": "job", "command": command}));
    assert_eq!(
        server.call("wait", json!({"name": "job"}))["lines"]
            .as_array()
            .unwrap()
            .len(),
        20
    );
    let output = server
        .texts("output", json!({"name": "job", "lines": 99999}))
        .1
        .concat();
    assert!((49 << 10..=50 << 10).contains(&output.len()) && output.contains("0005000\"]"));
    for text in [output, server.texts("list", json!({})).1.concat()] {
        assert!(!text.contains('\x1b') && !text.contains("\\u001b"));
    }
}

fn a_variable_in_the_programs_place_is_not_shown() {
    let (mut server, secret) = (Server::alone(), fresh());
    let start = json!({"name": "a", "command": format!("DB={secret}"), "args": ["psql"]});
    let (failed, texts) = server.texts("start", start);
    assert!(failed && texts[0].contains("env DB=VALUE"), "{texts:?}");
    let shown = format!("{texts:?} {}", server.call("list", json!({})));
    assert!(
        shown.contains("DB=*** psql") && !shown.contains(&secret),
        "{shown}"
    );
}

fn bad_calls_get_errors_that_name_the_cause() {
    let mut server = Server::alone();
    for (tool, arguments, cause) in [
        ("start", json!({"name": "a"}), "missing field `command`"),
        (
            "start",
            json!({"name": "a", "command": " "}),
            "the command is empty",
        ),
        (
            "start",
            json!({"name": "a", "command": "true", "kep": true}),
            "unknown field `kep`",
        ),
        (
            "start",
            json!({"name": "a", "command": "true", "dir": "/no/such"}),
            "directory `/no/such`",
        ),
        (
            "start",
            json!({"name": "a", "command": "true", "watches": [{"pattern": 1}]}),
            "watches[0].pattern",
        ),
        (
            "start",
            json!({"name": "a", "command": "true", "wait_for_port": 70000}),
            "1 to 65535",
        ),
        ("wait", json!({"name": "a", "port": [80]}), "1 to 65535"),
        (
            "signal",
            json!({"name": "a", "signal": "LOUD"}),
            "no such signal",
        ),
        (
            "start",
            json!({"name": "a", "command": "npm run", "args": ["dev"]}),
            "only the program",
        ),
        ("restart", json!({"name": "a"}), "no job is named `a`"),
        (
            "wait",
            json!({"name": "a", "timeout_seconds": -1}),
            "`timeout_seconds` is from 0 to 3600",
        ),
        (
            "restart",
            json!({"name": "a", "grace_seconds": 1e9}),
            "`grace_seconds` is from 0",
        ),
        (
            "restart",
            json!({"name": "a", "wait_for": 1}),
            "wait_for: invalid type",
        ),
        (
            "stop",
            json!({"name": "\x1b[2J"}),
            "no job is named `\\x1b[2J`",
        ),
    ] {
        server.refuses(tool, arguments, cause);
    }
    assert_eq!(server.call("list", json!({}))["jobs"], json!([]));
}
