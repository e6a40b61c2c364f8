//! `why` of a process that has ended.

use tracker_tests::*;

use super::{MIB, text};
use crate::policies::{AT_ONCE, orphaned, policy};
use crate::sandboxes::Sandbox;

pub fn tests(suite: &mut Suite) {
    let probes = [Need::Bpf];
    suite.test(by_a_sender_that_has_exited).needs(probes);
    suite.test(by_a_signal_to_its_group).needs(probes);
    suite
        .test(by_the_oom_killer_of_its_cgroup)
        .needs([Need::Bpf, Need::MemoryCgroups]);
    suite.per_source(by_a_reap_that_was_asked_for);
    suite.test(by_a_policy).needs(probes);
    for (name, row) in OWN_ENDINGS {
        suite.row(with_no_sender, name, row).needs(probes);
    }
    for (name, handler) in [
        ("exits", "exit 3"),
        ("raises_it_again", "trap - TERM; kill $$"),
    ] {
        suite
            .row(a_caught_signal_keeps_its_sender, name, handler)
            .needs(probes);
    }
    suite.test(a_user_sees_only_what_they_may).needs(probes);
    suite
        .test(a_sandbox_sees_its_own_pids)
        .needs([Need::Bpf, Need::Program("nsenter")]);
    suite
        .test(a_storm_does_not_displace_it)
        .needs(probes)
        .exclusive();
}

#[track_caller]
fn explained(daemon: &Daemon, pid: u32) -> Value {
    wait_until("it has ended", || !procfs::is_live(pid));
    let mut found = daemon
        .tracker(["why", "--json", &pid.to_string()])
        .run()
        .exits(0)
        .json();
    found["processes"][0].take()
}

/// A shell in a job of its own sends the signal, and exits. Gives its pid.
fn send(arguments: &str, mark: &Mark) -> u32 {
    let script = format!("kill {arguments} # --password=hunter2");
    Judge::finished(sh(script).mark(mark)).pid()
}

fn by_a_sender_that_has_exited() {
    let (daemon, mark, senders) = (Daemon::start(Source::Ebpf), Mark::job(), Mark::job());
    let server = Judge::idle(&mark);
    let sender = send(&format!("-9 {}", server.pid()), &senders);
    let found = explained(&daemon, server.pid());
    let ended = &found["ended"];
    assert_eq!(
        (&ended["signal"], &ended["exit_code"], &ended["by"]),
        (&json!(9), &Value::Null, &json!("process"))
    );
    assert_eq!(
        (&ended["sender"]["pid"], &ended["sender"]["uid"]),
        (&json!(sender), &json!(0))
    );
    assert!(
        ended["sender"]["jobs"].to_string().contains(&senders.value),
        "{found}"
    );
    assert!(found["marks"].to_string().contains(&mark.value), "{found}");
    assert_eq!(found["ancestors"][0]["pid"], server.launcher());

    let shown = daemon
        .tracker(["why", &server.pid().to_string()])
        .run()
        .exits(0)
        .stdout;
    let command = format!("{sender} sh -c kill -9 {} # --password=***", server.pid());
    for part in [
        "fixture idle",
        "by signal 9",
        &format!("pid {sender} sent it SIGKILL"),
        &command,
        &senders.arg(),
    ] {
        assert!(shown.contains(part), "no {part} in {shown}");
    }
    assert!(
        !shown.contains("To stop") && !shown.contains("No reap"),
        "{shown}"
    );
}

fn by_a_signal_to_its_group() {
    let daemon = Daemon::start(Source::Ebpf);
    let script =
        "fixture idle --ready first & fixture idle --ready second & echo $$ > leader; wait";
    let _group =
        Judge::spawn(std::process::Command::new("setsid").args(["-w", "sh", "-c", script]));
    let members = ["leader", "first", "second"].map(read_pid);
    let sender = send(&format!("-TERM -{}", members[0]), &Mark::job());
    for member in members {
        let ended = explained(&daemon, member)["ended"].take();
        assert_eq!(
            (&ended["signal"], &ended["sender"]["pid"]),
            (&json!(15), &json!(sender)),
            "{ended}"
        );
    }
}

fn by_the_oom_killer_of_its_cgroup() {
    let (daemon, cgroup) = (
        Daemon::start(Source::Ebpf),
        Cgroup::limiting_memory(32 * MIB),
    );
    let job = Judge::spawn(&mut sh(format!(
        "{}; exec fixture grow 200 hog",
        cgroup.enter_command()
    )));
    job.wait();
    let ended = explained(&daemon, read_pid("hog"))["ended"].take();
    assert_eq!(
        (&ended["by"], &ended["signal"], &ended["sender"]),
        (&json!("oom_killer"), &json!(9), &Value::Null)
    );
    assert!(text(&ended["cause"]).contains("out-of-memory"), "{ended}");
}

fn by_a_reap_that_was_asked_for(source: Source) {
    let (daemon, mark) = (Daemon::start(source), Mark::job());
    let job = Judge::idle_with(|idle| idle.arg("--ignore-term").mark(&mark));
    let mut reap =
        Judge::capture(&mut daemon.tracker(["reap", "--grace", "100ms", "--marker", &mark.arg()]));
    reap.output().exits(0);
    let ended = explained(&daemon, job.pid())["ended"].take();
    assert_eq!(
        (&ended["by"], &ended["sender"]["pid"]),
        (&json!("reap"), &json!(reap.pid())),
        "{ended}"
    );
    assert_eq!(
        (&ended["reap"]["job"]["value"], &ended["reap"]["trigger"]),
        (&json!(mark.value), &json!("request"))
    );
    assert!(
        text(&ended["cause"]).starts_with("a reap sent it SIGKILL"),
        "{ended}"
    );
    assert_eq!(
        ended["signal"],
        json!((source == Source::Ebpf).then_some(9))
    );
}

fn by_a_policy() {
    let mark = Mark::private();
    let daemon = Daemon::with(Source::Ebpf)
        .config(policy(&mark, AT_ONCE))
        .start();
    let (_job, leftover) = orphaned(&mark);
    let ended = explained(&daemon, leftover)["ended"].take();
    assert_eq!(
        (&ended["reap"]["trigger"], &ended["sender"]),
        (&json!("orphaned"), &Value::Null),
        "{ended}"
    );
    assert_eq!(
        ended["cause"],
        "a reap sent it SIGTERM, since its job was orphaned, and a policy reaps those"
    );
}

/// A script, who ends it, and the start of the cause.
type Ending = (&'static str, &'static str, &'static str);
const OWN_ENDINGS: [(&str, Ending); 4] = [
    (
        "exit",
        ("echo $$ > pid; exit 7", "itself", "it exited by itself"),
    ),
    (
        "abort",
        (
            "ulimit -c 0; echo $$ > pid; kill -ABRT $$",
            "itself",
            "it sent itself SIGABRT",
        ),
    ),
    (
        "pipe",
        (
            "sh -c 'echo $$ > pid; while echo y; do :; done' | true",
            "kernel",
            "it wrote to a pipe",
        ),
    ),
    (
        "cpu_limit",
        (
            "ulimit -t 1; echo $$ > pid; exec fixture burn 1 9000",
            "kernel",
            "the kernel sent it SIGKILL",
        ),
    ),
];

fn with_no_sender((script, by, cause): Ending) {
    let daemon = Daemon::start(Source::Ebpf);
    Judge::spawn(&mut sh(script)).wait();
    let ended = explained(&daemon, read_pid("pid"))["ended"].take();
    assert!(
        ended["by"] == by && text(&ended["cause"]).starts_with(cause),
        "{ended}"
    );
}

fn a_caught_signal_keeps_its_sender(handler: &'static str) {
    let daemon = Daemon::start(Source::Ebpf);
    let script = format!(
        "trap '{handler}' TERM; trap : USR1; echo $$ > server; sleep 600 & while :; do wait; done"
    );
    let _job = Judge::spawn(&mut sh(script));
    let server = read_pid("server");
    send(&format!("-USR1 {server}"), &Mark::job());
    let sender = send(&server.to_string(), &Mark::job());
    let ended = explained(&daemon, server)["ended"].take();
    assert!(
        text(&ended["cause"]).starts_with(&format!("pid {sender} sent it SIGTERM")),
        "{ended}"
    );
    assert_eq!(
        ended["exit_code"],
        json!((handler == "exit 3").then_some(3))
    );
}

fn a_user_sees_only_what_they_may() {
    let (daemon, alice, bob) = (Daemon::start(Source::Ebpf), User::nth(0), User::nth(1));
    let (server, roots) = (Judge::idle_with(|idle| idle.user(alice)), Mark::job());
    let sender = send(&server.pid().to_string(), &roots);
    server.wait();
    let why = |user, pid: u32| {
        daemon
            .tracker(["why", "--json", &pid.to_string()])
            .user(user)
            .run()
    };
    let ended = why(alice, server.pid()).exits(0).json()["processes"][0]["ended"].take();
    assert_eq!(
        ended["sender"],
        json!({"pid": null, "uid": 0, "command": null, "jobs": []})
    );
    assert_eq!(ended["cause"], "another user's process sent it SIGTERM");
    why(alice, sender)
        .exits(2)
        .says("no process that you may see");
    why(bob, server.pid())
        .exits(2)
        .says("no process that you may see");
}

fn a_sandbox_sees_its_own_pids() {
    let daemon = Daemon::start(Source::Ebpf);
    let sandbox = Sandbox::new(&daemon);
    let ended = |(inner, outer): (u32, u32)| {
        wait_until("it has ended", || !procfs::is_live(outer));
        let found = sandbox
            .run(&format!("tracker why --json {inner}"))
            .exits(0)
            .json();
        assert_eq!(found["processes"][0]["pid"], inner, "{found}");
        found["processes"][0]["ended"].clone()
    };
    let (first, second) = (sandbox.idle(""), sandbox.idle(""));
    sandbox
        .run(&format!("echo $$ > sender; kill {}", first.0))
        .exits(0);
    let (by_its_own, sender) = (ended(first), read_pid("sender"));
    assert_eq!(by_its_own["sender"]["pid"], sender);
    assert_eq!(by_its_own["cause"], format!("pid {sender} sent it SIGTERM"));
    let outsider = send(&second.1.to_string(), &Mark::job());
    assert_eq!(
        ended(second)["sender"],
        json!({"pid": null, "uid": 0, "command": null, "jobs": []})
    );
    sandbox.run(&format!("tracker why {outsider}")).exits(2);
}

fn a_storm_does_not_displace_it() {
    let daemon = Daemon::start(Source::Ebpf);
    let server = Judge::idle_with(|idle| idle);
    let sender = send(&server.pid().to_string(), &Mark::job());
    server.wait();
    Storm::start(7000).finish();
    assert_eq!(
        explained(&daemon, server.pid())["ended"]["sender"]["pid"],
        sender
    );
}
