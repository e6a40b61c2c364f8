//! Each command, from inside a pid namespace.

use tracker_tests::*;

use super::{Kind, Sandbox, UNSHARE, lend};
use crate::policies::policy;

pub fn tests(suite: &mut Suite) {
    let needs = Kind::Unshare.needs();
    let with_probes = [needs.clone(), vec![Need::Bpf]].concat();
    suite
        .per_source(answers_are_in_its_own_pids)
        .needs(needs.clone());
    suite
        .per_source(a_deferred_reap_waits_for_its_pid)
        .needs(needs.clone());
    suite
        .per_source(a_gate_takes_its_process_group)
        .needs(needs.clone());
    suite
        .per_source(a_background_job_is_stopped_whole)
        .needs(needs.clone());
    suite.per_source(a_port_is_freed).needs(needs.clone());
    suite.per_source(doctor_is_content).needs(needs.clone());
    suite
        .test(doctor_names_a_daemon_that_refuses_it)
        .needs(needs.clone());
    suite
        .test(a_mounted_directory_outlives_a_restart)
        .needs(Kind::Podman.needs());
    suite
        .test(events_name_even_the_shortest_process)
        .needs(with_probes.clone())
        .exclusive();
    suite
        .test(a_hook_waits_for_the_owner_inside)
        .needs(with_probes.clone());
    suite
        .test(a_leak_is_listed_and_explained)
        .needs(with_probes.clone());
    suite
        .per_source(an_outer_namespace_has_its_own_numbers)
        .needs(needs);
}

fn answers_are_in_its_own_pids(source: Source) {
    let (daemon, mark) = (Daemon::start(source), Mark::job());
    let sandbox = Sandbox::new(&daemon);
    let ((pid, _), mut client) = (sandbox.idle(&mark.arg()), sandbox.connect());
    let job = json!({"marker": mark.json()});
    for (method, params, pointer) in [
        ("processes.list", job.clone(), "/processes/0/pid"),
        ("processes.list", json!({"under": pid}), "/processes/0/pid"),
        ("processes.tree", json!({"pid": pid}), "/root/pid"),
        ("processes.why", json!({"pid": pid}), "/processes/0/pid"),
        ("jobs.check", job.clone(), "/survivors/0/pid"),
        (
            "jobs.adopt",
            json!({"marker": Mark::job().json(), "pid": pid}),
            "/pids/0",
        ),
        ("jobs.reap", job, "/terminated/0"),
        ("jobs.history", json!({}), "/reaps/0/result/terminated/0"),
    ] {
        let answer = client.call(method, params);
        assert_eq!(
            answer.pointer(pointer),
            Some(&json!(pid)),
            "{method}: {answer}"
        );
    }
    let error = client
        .try_call("jobs.reap", json!({"under": 4321}))
        .unwrap_err();
    assert_eq!(error["message"], "pid 4321 is not a live process of yours");
    assert_eq!(client.call("daemon.ping", json!({}))["pid"], 0);
    sandbox
        .run("tracker reap --yes --under 1")
        .exits(2)
        .says("whole host or container");
}

fn a_deferred_reap_waits_for_its_pid(source: Source) {
    let (daemon, mark) = (Daemon::start(source), Mark::job());
    let sandbox = Sandbox::new(&daemon);
    let ((awaited, _), (_, member)) = (sandbox.idle(""), sandbox.idle(&mark.arg()));
    sandbox
        .run(&format!(
            "tracker reap --marker {} --when-exits {awaited}",
            mark.arg()
        ))
        .exits(0);
    let pending = sandbox.run("tracker history --json").exits(0).json()["pending"].take();
    assert_eq!(pids(&pending[0]["awaits"]), [awaited]);
    assert!(procfs::is_live(member));
    sandbox.run(&format!("kill {awaited}")).exits(0);
    wait_until("the member is reaped", || sandbox.left().is_empty());

    sandbox
        .run("fixture idle --ready threaded --listen s.tcp &")
        .exits(0);
    let threaded = read_pid("threaded");
    let thread = format!("$(ls /proc/{threaded}/task | grep -vx {threaded})");
    sandbox
        .run(&format!(
            "tracker reap --marker {} --when-exits {thread}",
            mark.arg()
        ))
        .exits(2)
        .says("thread");
}

fn a_gate_takes_its_process_group(source: Source) {
    let daemon = Daemon::start(source);
    let sandbox = Sandbox::new(&daemon);
    sandbox
        .run("setsid -w sh -c 'echo $$ > group; fixture idle --ready member &'")
        .exits(0);
    let (group, member) = (read_pid("group"), read_pid("member"));
    let check = |pgid| {
        sandbox.run(&format!(
            "tracker check --json --marker {} --pgid {pgid}",
            Mark::job().arg()
        ))
    };
    assert_eq!(pids(&check(group).exits(1).json()["survivors"]), [member]);
    check(4321).exits(0);
}

fn a_background_job_is_stopped_whole(source: Source) {
    let daemon = Daemon::start(source);
    let sandbox = Sandbox::new(&daemon);
    sandbox
        .run("tracker bg start --name dev -- sh -c 'setsid fixture idle --ready stray & wait'")
        .exits(0);
    let stray = sandbox.hosts_pid(read_pid("stray"));
    let stopped = sandbox.run("tracker bg stop dev").exits(0);
    assert!(!stopped.stderr.contains("working alone"), "{stopped:?}");
    assert!(!procfs::is_live(stray));
}

fn a_port_is_freed(source: Source) {
    let daemon = Daemon::start(source);
    let sandbox = Sandbox::new(&daemon);
    sandbox
        .run("fixture idle --ready server --listen s.tcp &")
        .exits(0);
    let server = read_pid("server");
    let _outside = Judge::idle_with(|idle| idle.args(["--listen", "outside.tcp"]));
    let reap = |file| {
        sandbox.run(&format!(
            "tracker reap --json --yes --port $(cut -d : -f 2 {file})"
        ))
    };
    assert_eq!(pids(&reap("s.tcp").exits(0).json()["terminated"]), [server]);
    assert_eq!(
        reap("outside.tcp").exits(1).json()["survivors"][0]["pid"],
        Value::Null
    );
}

fn check_named<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut checks = report["checks"].as_array().unwrap().iter();
    checks.find(|check| check["name"] == name).unwrap()
}

fn doctor_is_content(source: Source) {
    let daemon = Daemon::start(source);
    let sandbox = Sandbox::new(&daemon);
    let report = sandbox.run("tracker doctor --json").exits(0).json();
    assert_eq!(check_named(&report, "agent")["status"], "ok");
    let expected = if source == Source::Ebpf {
        "skipped"
    } else {
        "warning"
    };
    assert_eq!(check_named(&report, "namespaces")["status"], expected);
    let alone = sandbox.run("tracker --socket none doctor --json").json();
    assert!(
        check_named(&alone, "agent")["remedy"]
            .as_str()
            .unwrap()
            .contains("/run/tracker")
    );
    assert!(
        check_named(&alone, "namespaces")["remedy"]
            .as_str()
            .unwrap()
            .contains("hostPID")
    );
}

fn doctor_names_a_daemon_that_refuses_it() {
    let inside = UNSHARE.split(' ').chain(["--kill-child"]);
    let daemon = Daemon::with(Source::Procfs).wrapper(inside).start();
    let report = daemon.tracker(["doctor", "--json"]).run().json();
    assert_eq!(
        check_named(&report, "agent")["status"],
        "warning",
        "{report}"
    );
    daemon
        .tracker(["ps"])
        .run()
        .says("cannot see into this pid namespace");
}

fn a_mounted_directory_outlives_a_restart() {
    let (mut daemon, mark) = (Daemon::with(Source::Ebpf).pinned().start(), Mark::job());
    let sandbox = Sandbox::of(Kind::Podman, &daemon);
    let (pid, _) = sandbox.idle(&format!("{} env -u TRACKER_JOB", mark.arg()));
    daemon.restart();
    let report = sandbox
        .run(&format!("tracker reap --json --marker {}", mark.arg()))
        .exits(0)
        .json();
    assert_eq!(
        (pids(&report["terminated"]), &report["basis"]),
        (vec![pid], &json!("lineage"))
    );
}

/// A process of another test that ends before it is placed would bring a `lost` event.
fn events_name_even_the_shortest_process() {
    let daemon = Daemon::start(Source::Ebpf);
    let sandbox = Sandbox::new(&daemon);
    let mut events = sandbox.connect();
    events.call("events.subscribe", json!({}));
    daemon.pause();
    sh("true").run().exits(0);
    sandbox
        .run("echo $$ > parent; (exit 7) & echo $! > short; wait")
        .exits(0);
    daemon.resume();
    let (parent, short) = (read_pid("parent"), read_pid("short"));
    let mut seen = Vec::new();
    while seen.last() != Some(&json!(["exit", short])) {
        let event = events.receive().unwrap()["params"].take();
        seen.push(json!([event["event"], event["pid"]]));
        assert!(event["pid"] != short || event["ppid"] == parent, "{event}");
    }
    let expected = json!([
        ["fork", parent],
        ["exec", parent],
        ["fork", short],
        ["exit", short]
    ]);
    assert_eq!(json!(seen), expected);
}

fn a_hook_waits_for_the_owner_inside() {
    let mark = Mark::private();
    let daemon = Daemon::with(Source::Ebpf).config(policy(&mark, "")).start();
    let sandboxes = [(); 2].map(|()| Sandbox::new(&daemon));
    let [(owner, _), _] = sandboxes.each_ref().map(|sandbox| {
        let owner = sandbox.idle(&format!(
            r#"{} sh -c 'fixture idle & exec "$@"' sh"#,
            mark.arg()
        ));
        let params = json!({"marker": mark.json(), "when_orphaned": true});
        assert_eq!(
            sandbox.connect().call("jobs.reap", params)["outcome"],
            "pending"
        );
        owner
    });
    sandboxes[0].run(&format!("kill {owner}")).exits(0);
    wait_until("the first is reaped", || {
        sandboxes[0].left().is_empty() && daemon.pending_reaps() == 1
    });
    assert_eq!(sandboxes[1].left().len(), 2);
}

fn a_leak_is_listed_and_explained() {
    let (daemon, mark) = (Daemon::start(Source::Ebpf), Mark::job());
    let sandbox = Sandbox::new(&daemon);
    let _outside = Judge::finished(sh("fixture idle --ready outside &").mark(&Mark::job()));
    sandbox
        .run(&format!(
            "{} sh -c 'echo $$ > owner; fixture idle --ready leak &'",
            mark.arg()
        ))
        .exits(0);
    let (owner, leak, _) = (read_pid("owner"), read_pid("leak"), read_pid("outside"));
    let list = sandbox.run("tracker leaks --json").exits(0).json();
    assert_eq!(
        (pids(&list["leaks"]), &list["leaks"][0]["state"]),
        (vec![leak], &json!("orphaned"))
    );
    let why = sandbox
        .run(&format!("tracker why --json {leak}"))
        .exits(0)
        .json();
    let ancestors = pids(&why["processes"][0]["ancestors"]);
    assert_eq!(ancestors.len(), 3, "{why}");
    assert!(
        ancestors.contains(&owner) && ancestors.contains(&1),
        "{why}"
    );
    let sweep = sandbox
        .run("tracker reap --orphaned --yes --json")
        .exits(0)
        .json();
    assert_eq!(pids(&sweep["jobs"][0]["result"]["terminated"]), [leak]);
    assert!(procfs::is_live(read_pid("outside")));
}

fn an_outer_namespace_has_its_own_numbers(source: Source) {
    let (daemon, mark) = (Daemon::start(source), Mark::job());
    let sandbox = Sandbox::of(Kind::Nested, &daemon);
    let (_, pid) = sandbox.idle(&mark.arg());
    let numbers = procfs::status(pid, "NSpid").unwrap();
    let middle: u32 = numbers.split_whitespace().nth(1).unwrap().parse().unwrap();
    let outer_init = procfs::stat(sandbox.server).unwrap().ppid.to_string();
    let mut enter = std::process::Command::new("nsenter");
    let (mut client, _lender) = lend(enter.args(["-p", "-t", &outer_init]), &daemon.socket());
    let report = client.call("jobs.reap", json!({"marker": mark.json()}));
    assert_eq!(pids(&report["terminated"]), [middle]);
}
