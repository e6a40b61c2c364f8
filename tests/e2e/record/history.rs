//! Asking the history who and what leaks.

use std::fs;

use tracker_tests::*;

use super::{MIB, number, text};
use crate::leaks::here;
use crate::metrics::Samples;
use crate::policies::{orphaned, policy};
use crate::state::wait_until_recorded;

pub fn tests(suite: &mut Suite) {
    suite.per_source(filters_and_groups).needs([Need::Root]);
    suite.per_source(memory_that_forks_share_is_freed_once);
    suite
        .per_source(a_user_sees_their_part_of_roots_reap)
        .needs([Need::Root]);
    suite
        .test(a_policy_can_be_judged_before_it_is_on)
        .needs([Need::Bpf]);
}

#[track_caller]
fn history(daemon: &Daemon, options: &str) -> Value {
    let mut command = daemon.tracker(["history", "--json"]);
    command
        .args(options.split_whitespace())
        .run()
        .exits(0)
        .json()
}

fn filters_and_groups(source: Source) {
    let (alice, builds) = (User::nth(0), Mark::private());
    let daemon = Daemon::with(source)
        .args(["--marker", &builds.name])
        .start();
    fs::create_dir("shop").unwrap();
    let leak = |mark: &Mark, user, directory, count| {
        let script = format!("cd {directory}; for i in $(seq {count}); do sleep 600 & done");
        let _job = Judge::finished(sh(script).mark(mark).user(user));
        daemon.reap(mark).exits(0);
    };
    leak(&builds, alice, "shop", 3);
    leak(&Mark::of(&builds.name), User(0), "shop", 2);
    leak(&Mark::job(), alice, ".", 1);

    let stopped = |options: &str| {
        let found = history(&daemon, options);
        Vec::from_iter(
            found["reaps"]
                .as_array()
                .unwrap()
                .iter()
                .map(|reap| number(&reap["stopped"])),
        )
    };
    assert_eq!(stopped("--since 1h"), [1, 2, 3]);
    assert_eq!(stopped("--since 0s"), [0; 0]);
    assert_eq!(stopped(&format!("--marker {}", builds.name)), [2, 3]);
    assert_eq!(stopped(&format!("--user {}", alice.0)), [1, 3]);
    assert_eq!(
        stopped(&format!("--user {} --marker {} -n 1", alice.0, builds.name)),
        [3]
    );

    let groups = |by: &str, member: &str| {
        let found = history(&daemon, &format!("--by {by}"));
        let brief = |group: &Value| json!([group[member], group["reaps"], group["processes"]]);
        Value::from_iter(found["groups"].as_array().unwrap().iter().map(brief))
    };
    assert_eq!(
        groups("marker", "marker"),
        json!([[builds.name, 2, 5], ["TRACKER_JOB", 1, 1]])
    );
    assert_eq!(groups("user", "uid"), json!([[alice.0, 2, 4], [0, 1, 2]]));
    assert_eq!(
        groups("directory", "directory"),
        json!([[here().join("shop"), 2, 5], [here(), 1, 1]])
    );
    let table = daemon.tracker(["history"]).run().exits(0).stdout;
    assert!(
        table.contains("(sleep 600)") && table.contains("FREED"),
        "{table}"
    );
    daemon
        .tracker(["history", "--user", "0"])
        .user(alice)
        .run()
        .exits(2)
        .says("only root");
    daemon
        .tracker(["history", "--by", "colour"])
        .run()
        .exits(2)
        .says("marker, user, directory");
}

fn memory_that_forks_share_is_freed_once(source: Source) {
    let (daemon, mark) = (Daemon::start(source), Mark::job());
    let _job = Judge::spawn(fixture(["share", "64", "40", "ready"]).mark(&mark));
    read_pid("ready");
    daemon.reap(&mark).exits(0);
    let freed = number(&history(&daemon, "")["reaps"][0]["result"]["freed_bytes"]);
    assert!((60..90).contains(&(freed / MIB)), "{freed}");
    let counted =
        Samples::of(&daemon).get(r#"tracker_reap_freed_bytes_total{marker="TRACKER_JOB"}"#);
    assert_eq!(counted, freed as f64);
}

fn a_user_sees_their_part_of_roots_reap(source: Source) {
    let (daemon, users) = (Daemon::start(source), [0, 1, 2].map(User::nth));
    fs::create_dir("private").unwrap();
    let start = |user, word| {
        let ready = scratch(fresh());
        let mut idle = fixture(["idle", "--ready"]);
        let job = Judge::spawn(
            idle.arg(&ready)
                .args(["--", word])
                .current_dir("private")
                .user(user),
        );
        (read_pid(ready), job)
    };
    let [(hers, _a), (his, _b)] = [start(users[0], "of-alice"), start(users[1], "of-bob")];
    let script = "tracker reap --yes --json --dir private";
    let verdict = sh(script).daemon(&daemon).run().exits(0).json();
    assert!(
        [hers, his]
            .iter()
            .all(|pid| pids(&verdict["terminated"]).contains(pid)),
        "{verdict}"
    );

    let reaps = |user| daemon.connect_as(user).call("jobs.history", json!({}))["reaps"].take();
    let seen = reaps(users[0]);
    assert_eq!(
        (seen.as_array().unwrap().len(), &seen[0]["uid"]),
        (1, &json!(0)),
        "{seen}"
    );
    let stopped = pids(&seen[0]["result"]["terminated"]);
    assert!(stopped.contains(&hers) && !stopped.contains(&his), "{seen}");
    assert!(
        seen.to_string().contains("of-alice") && !seen.to_string().contains("of-bob"),
        "{seen}"
    );
    assert!(!text(&seen[0]["selection"]).contains("private"), "{seen}");
    assert_eq!(reaps(users[2]), json!([]));
    assert_eq!(reaps(User(0)).as_array().unwrap().len(), 1);
    assert_eq!(
        history(&daemon, "--by user")["groups"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

fn a_policy_can_be_judged_before_it_is_on() {
    let mark = Mark::private();
    let config = policy(&mark, "auto-reap = \"report\"\ndelay = \"0s\"");
    let daemon = Daemon::with(Source::Ebpf).config(config).start();
    let (job, leftover) = orphaned(&mark);
    wait_until_recorded(&daemon, &mark);
    let samples = Samples::of(&daemon);
    let get = |name, rest| {
        samples.get(&format!(
            "tracker_{name}_total{{marker={:?}{rest}}}",
            mark.name
        ))
    };
    assert_eq!(
        [get("reap_reports", ""), get("reap_reported_processes", "")],
        [1.0; 2]
    );
    assert_eq!(get("reaps", r#",outcome="clean""#), 0.0);
    let group = history(&daemon, "--by marker")["groups"][0].take();
    assert_eq!(
        (&group["report_only"], &group["processes"]),
        (&json!(true), &json!(1))
    );
    assert!(
        text(&history(&daemon, "")["reaps"][0]["result"]["leftovers"][0]["command"])
            .starts_with("fixture idle")
    );
    assert_eq!(job.left(), [leftover]);
}
