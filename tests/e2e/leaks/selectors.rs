//! The selectors that listings, gates and reaps share.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use tracker_tests::*;

use super::listing::port_in;
use super::{here, strand, stranded};

pub fn tests(suite: &mut Suite) {
    let (bpf, root) = ([Need::Bpf], [Need::Root]);
    suite.per_source(a_deleted_worktree_is_not_its_sibling);
    suite.per_source(a_directory_takes_no_descendant_that_works_elsewhere);
    suite
        .test(a_daemon_that_left_for_the_root_keeps_its_directory)
        .needs(bpf);
    suite
        .test(a_directory_is_found_across_mounts_and_a_very_long_one_is_read_later)
        .needs(bpf);
    suite
        .per_source(a_sandboxes_directory_counts_only_if_it_is_the_same)
        .needs(root);
    suite
        .test(a_holder_that_keeps_changing_its_pid_is_never_clean)
        .needs(bpf);
    suite
        .test(what_a_protected_process_starts_after_the_plan_is_left)
        .needs(bpf);
    suite
        .test(a_job_keeps_its_basis_beside_another_selector)
        .needs(bpf);
    suite
        .test(a_tmux_server_that_was_started_there_saves_nothing)
        .needs(bpf)
        .needs([Need::Program("tmux")]);
    // Beside another test's pid hopper, the answer is rightly `unknown`.
    suite
        .test(what_a_supervisor_starts_anew_is_a_survivor)
        .needs(bpf)
        .exclusive();
    suite.per_source(a_port_is_freed);
    suite
        .per_source(a_port_of_another_network_is_another)
        .needs(root)
        .needs([Need::Program("ip")]);
    suite
        .per_source(another_users_port_is_not_free_and_its_holder_not_named)
        .needs(root);
    suite
        .per_source(a_file_names_whoever_inherited_its_lock_or_pipe)
        .needs([Need::Program("flock")]);
    suite.per_source(what_the_callers_shell_holds_selects_none_of_its_other_children);
    suite.per_source(a_reap_stops_only_what_its_plan_has_shown);
    suite.per_source(a_kept_process_is_left);
    suite
        .test(a_leak_whose_first_process_has_exited_can_be_named)
        .needs(bpf);
    suite.test(a_deferred_choice_outlasts_a_restart).needs(bpf);
    suite
        .test(an_exited_process_cannot_be_named_once_its_pid_has_been_used_again)
        .needs(bpf);
    suite
        .per_source(an_id_may_be_cut_and_an_ambiguous_one_lists_the_jobs)
        .needs(root);
    suite
        .per_source(a_hung_file_system_holds_no_answer_up)
        .needs(root)
        .needs([Need::File("/dev/fuse")]);
    suite.per_source(bad_selectors_name_the_cause);
}

fn listed(daemon: &Daemon, params: Value) -> Vec<u32> {
    pids(&daemon.call("processes.list", params)["processes"])
}

fn reap(daemon: &Daemon, mut params: Value) -> Value {
    params["grace_ms"] = 300.into();
    daemon.call("jobs.reap", params)
}

#[track_caller]
fn assert_stops(daemon: &Daemon, params: Value, expected: &[u32]) {
    let (verdict, expected) = (reap(daemon, params), pids(&json!(expected)));
    assert_eq!(
        (&verdict["outcome"], pids(&verdict["terminated"])),
        (&json!("clean"), expected),
        "{verdict}"
    );
}

/// An idle process that is started in a new directory.
fn idle_in(directory: &str) -> (Judge, u32) {
    let ready = scratch(fresh());
    let start = format!(
        "mkdir -p {directory}; cd {directory}; exec fixture idle --ready {}",
        ready.display()
    );
    (Judge::spawn(&mut sh(start)), read_pid(ready))
}

fn file(path: &str) -> Value {
    let found = fs::metadata(path).unwrap();
    json!({"path": path, "device": found.dev(), "inode": found.ino()})
}

fn a_deleted_worktree_is_not_its_sibling(source: Source) {
    let daemon = Daemon::start(source);
    let [(first, server), (second, _)] = ["tree/web", "tree-2"].map(idle_in);
    fs::remove_dir_all("tree").unwrap();
    let tree = json!({"dir": here().join("tree")});
    assert_eq!(
        reasons(&daemon.call("jobs.check", tree.clone())["survivors"]),
        [(server, "running")]
    );
    assert_stops(&daemon, tree.clone(), &[server]);
    assert!(first.is_empty() && !second.is_empty());
    assert_eq!(daemon.call("jobs.check", tree)["outcome"], "clean");
    let label = format!("dir {}/tree", here().display());
    assert_eq!(
        daemon.call("jobs.history", json!({}))["reaps"][0]["selection"],
        label
    );
}

fn a_directory_takes_no_descendant_that_works_elsewhere(source: Source) {
    let daemon = Daemon::start(source);
    let script = "mkdir a b; (cd b; exec fixture idle --ready ../child) & cd a; exec fixture idle --ready ../parent";
    let judge = Judge::spawn(&mut sh(script));
    let [parent, child] = ["parent", "child"].map(read_pid);
    assert_stops(&daemon, json!({"dir": here().join("a")}), &[parent]);
    assert_eq!(judge.left(), [child]);
}

fn a_daemon_that_left_for_the_root_keeps_its_directory() {
    let daemon = Daemon::start(Source::Ebpf);
    fs::create_dir("tree").unwrap();
    let forks = r#"cd tree; exec sh -c '(cd /; sh -c "echo \$PPID" > "$HOME/fork"; while sleep 600; do :; done) &'"#;
    let execs = r#"cd tree; exec sh -c 'cd /; exec fixture idle --ready "$HOME/exec"'"#;
    let _judges = [forks, execs].map(|script| Judge::spawn(&mut sh(script)));
    let found = || listed(&daemon, json!({"dir": here().join("tree")}));
    for pid in ["fork", "exec"].map(read_pid) {
        assert_eq!(daemon.process(pid)["directory"], json!(here().join("tree")));
        assert!(found().contains(&pid));
    }
}

fn a_directory_is_found_across_mounts_and_a_very_long_one_is_read_later() {
    let daemon = Daemon::start(Source::Ebpf);
    sh("mkdir mount && mount -t tmpfs none mount")
        .run()
        .exits(0);
    let leaves = r#"mkdir -p "$0"; cd "$0"; exec sh -c 'cd "$HOME"; echo $$ > "$0"; while sleep 600; do :; done' "$1""#;
    let long = vec!["n".repeat(200); 4].join("/");
    for (path, expected) in [("mount/a b/é", here().join("mount/a b/é")), (&long, here())] {
        let ready = fresh();
        let _judge = Judge::spawn(sh(leaves).args([path, &ready]));
        assert_eq!(
            daemon.process(read_pid(ready))["directory"],
            json!(expected)
        );
    }
}

fn a_sandboxes_directory_counts_only_if_it_is_the_same(source: Source) {
    let (daemon, (_outside, ours)) = (Daemon::start(source), idle_in("'a b'"));
    let sandbox = |mount: &str, ready: &str| {
        let script = format!(
            r#"{mount} "$PWD/a b" && cd "a b" && exec fixture idle --ready "$HOME/{ready}""#
        );
        (
            Judge::spawn(sh(r#"exec unshare --mount sh -c "$0""#).arg(script)),
            read_pid(ready),
        )
    };
    let (_same, same) = sandbox("mount --bind 'a b'", "same");
    let (_other, _) = sandbox("mount -t tmpfs none", "other");
    assert_eq!(
        listed(&daemon, json!({"dir": here().join("a b")})),
        [ours, same]
    );
}

fn a_holder_that_keeps_changing_its_pid_is_never_clean() {
    let (daemon, lock) = (Daemon::start(Source::Ebpf), write_file("lock", ""));
    let _hopper = Judge::spawn(&mut sh("exec 7<lock; exec fixture hop ready"));
    read_pid("ready");
    for params in [
        json!({"file": file(lock.to_str().unwrap())}),
        json!({"dir": here()}),
    ] {
        for _ in 0..20 {
            assert_ne!(
                daemon.call("jobs.check", params.clone())["outcome"],
                "clean"
            );
        }
    }
}

fn what_a_protected_process_starts_after_the_plan_is_left() {
    let daemon = Daemon::start(Source::Ebpf);
    let script = "mkdir tree; mkfifo go; cd tree; fixture idle --ready ../shown &
        until [ -s ../shown ]; do :; done
        exec 7<&0; tracker reap --dir . <&7 &
        read -r _ < ../go; fixture idle --ready ../later & wait";
    let mut window = Terminal::open(&["sh", "-c", script], |it| it.daemon(&daemon));
    window.expect("[y/N]");
    write_file("go", "\n");
    let [shown, later] = ["shown", "later"].map(read_pid);
    window.press("y\n");
    window.expect("survivors");
    assert!(!procfs::is_live(shown) && procfs::is_live(later));
}

fn a_job_keeps_its_basis_beside_another_selector() {
    let mark = Mark::job();
    let _older = Judge::idle(&mark);
    let daemon = Daemon::start(Source::Ebpf);
    let check =
        |mark: &Mark| daemon.call("jobs.check", json!({"marker": mark.json(), "dir": here()}));
    assert_eq!(
        (&check(&mark)["basis"], &check(&Mark::job())["unseen"]),
        (&json!("scan"), &json!(true))
    );
}

fn a_tmux_server_that_was_started_there_saves_nothing() {
    let (daemon, tmux) = (Daemon::start(Source::Ebpf), Tmux::start());
    tmux.run(["new-window", "-d", "-c", "/", "exec sleep 600"]);
    tmux.run(["new-window", "-d", "exec fixture idle --ready server"]);
    let server = read_pid("server");
    let plan = reap(
        &daemon,
        json!({"dir": here(), "under": procfs::status(server, "PPid").unwrap().parse::<u32>().unwrap(), "dry_run": true}),
    );
    assert!(
        pids(&plan["survivors"]).contains(&server) && plan["spared"] == json!([]),
        "{plan}"
    );
}

fn what_a_supervisor_starts_anew_is_a_survivor() {
    let daemon = Daemon::start(Source::Ebpf);
    let script =
        "mkdir tree; (cd tree; trap ': > ../told; until [ -s ../second ]; do :; done; exit' TERM
            echo $$ > ../first; while :; do :; done) &
        until [ -e told ]; do sleep 0.02; done; (cd tree; exec fixture idle --ready ../second)";
    let _judge = Judge::spawn(&mut sh(script));
    read_pid("first");
    let verdict = daemon.call(
        "jobs.reap",
        json!({"dir": here().join("tree"), "grace_ms": 60_000}),
    );
    assert_eq!(
        reasons(&verdict["survivors"]),
        [(read_pid("second"), "running")]
    );
}

fn a_port_is_freed(source: Source) {
    let daemon = Daemon::start(source);
    let script = "(fixture idle --ready worker & exec fixture idle --listen s.tcp --ready server) &
        exec fixture idle --listen other.tcp --ready parent";
    let judge = Judge::spawn(&mut sh(script));
    let [server, worker, parent] = ["server", "worker", "parent"].map(read_pid);
    let port = json!({"port": port_in("s.tcp")});
    let plan = reap(
        &daemon,
        json!({"port": port["port"], "dry_run": true, "describe": true}),
    );
    assert_eq!(pids(&plan["processes"]), [server, worker]);
    assert_eq!(plan["processes"][0]["ports"], json!([port["port"]]));
    assert_stops(&daemon, port, &[server, worker]);
    std::net::TcpListener::bind(("127.0.0.1", port_in("s.tcp"))).unwrap();
    assert_eq!(judge.left(), [parent]);
}

fn a_port_of_another_network_is_another(source: Source) {
    let daemon = Daemon::start(source);
    let inside =
        "unshare --net sh -c 'ip link set lo up; exec fixture idle --listen s.tcp --ready server'";
    let _judge = Judge::spawn(&mut sh(inside));
    let server = read_pid("server");
    assert!(!listed(&daemon, json!({"port": port_in("s.tcp")})).contains(&server));
    let why = daemon.call("processes.why", json!({"port": port_in("s.tcp")}));
    assert!(pids(&why["processes"]).contains(&server));
}

fn another_users_port_is_not_free_and_its_holder_not_named(source: Source) {
    let daemon = Daemon::start(source);
    let holder = Judge::idle_with(|idle| idle.args(["--listen", "s.tcp"]).user(User::nth(1)));
    let (mut client, port) = (
        daemon.connect_as(User::nth(0)),
        json!({"port": port_in("s.tcp")}),
    );
    for method in ["jobs.check", "jobs.reap"] {
        let verdict = client.call(method, port.clone());
        let withheld =
            json!([{"pid": null, "reason": "not permitted", "why": "another user's process"}]);
        assert_eq!(
            (&verdict["outcome"], &verdict["survivors"]),
            (&json!("survivors"), &withheld)
        );
    }
    for method in ["processes.why", "processes.list"] {
        let answer = client.call(method, port.clone());
        assert_eq!(
            (&answer["processes"], &answer["withheld"]),
            (&json!([]), &json!(true))
        );
    }
    assert!(!holder.is_empty());
    drop(holder);
    assert_eq!(client.call("processes.why", port).get("withheld"), None);
}

fn a_file_names_whoever_inherited_its_lock_or_pipe(source: Source) {
    let (daemon, mark) = (Daemon::start(source), Mark::job());
    let locked = Judge::finished(sh(format!("flock lock {}", strand("locker"))).mark(&mark));
    let mut piped = Judge::spawn(sh("fixture idle --ready writer &").stdout(Stdio::piped()));
    piped.wait();
    let (locker, writer) = (stranded("locker"), read_pid("writer"));
    piped.stdout = None;
    let why =
        |path: &str| daemon.call("processes.why", json!({"file": file(path)}))["processes"].take();
    assert_eq!(pids(&why("lock")), [locker]);
    assert_eq!(why("lock")[0]["origin"]["name"], mark.arg());
    assert!(pids(&why(&format!("/proc/{writer}/fd/1"))).contains(&writer));
    assert_stops(&daemon, json!({"file": file("lock")}), &[locker]);
    sh("flock --nonblock lock true").run().exits(0);
    assert!(locked.is_empty() && !piped.is_empty());
}

fn what_the_callers_shell_holds_selects_none_of_its_other_children(source: Source) {
    let daemon = Daemon::start(source);
    let script = "fixture idle --ready other & exec 7>log; fixture idle --ready holder &
        until [ -s other ] && [ -s holder ]; do sleep 0.02; done
        tracker reap --file log --yes --json > verdict";
    let judge = Judge::finished(sh(script).daemon(&daemon));
    let verdict: Value = serde_json::from_slice(&fs::read("verdict").unwrap()).unwrap();
    assert_eq!(verdict["terminated"], json!([read_pid("holder")]));
    assert_eq!(judge.left(), [read_pid("other")]);
}

fn a_reap_stops_only_what_its_plan_has_shown(source: Source) {
    let (daemon, tree) = (Daemon::start(source), here().join("tree"));
    let script = "mkdir tree; cd tree; mkfifo ../go; echo $$ > ../shown; read -r _ < ../go; fixture idle --ready ../child & wait";
    let _shown = Judge::spawn(&mut sh(script));
    let shown = read_pid("shown");
    let plan = reap(&daemon, json!({"dir": tree, "dry_run": true}))["plan"].take();
    write_file("go", "\n");
    let (child, (latecomer, unshown)) = (read_pid("child"), idle_in("tree"));
    let verdict = reap(&daemon, json!({"dir": tree, "plan": plan}));
    assert_eq!(pids(&verdict["terminated"]), [shown, child]);
    assert_eq!(reasons(&verdict["survivors"]), [(unshown, "running")]);
    assert!(verdict["outcome"] == "survivors" && !latecomer.is_empty());
}

fn a_kept_process_is_left(source: Source) {
    let daemon = Daemon::start(source);
    let kept = Judge::idle_with(|idle| idle.args(["--listen", "s.tcp"]).env("TRACKER_KEEP", "1"));
    let port = port_in("s.tcp");
    assert_eq!(
        reasons(&reap(&daemon, json!({"port": port}))["spared"]),
        [(kept.pid(), "kept")]
    );
    assert_stops(
        &daemon,
        json!({"port": port, "include_kept": true}),
        &[kept.pid()],
    );
}

fn a_leak_whose_first_process_has_exited_can_be_named() {
    let daemon = Daemon::start(Source::Ebpf);
    let judge = Judge::finished(&mut sh("fixture idle --ready a & fixture idle --ready b &"));
    let (workers, first) = (["a", "b"].map(read_pid), json!({"under": judge.pid()}));
    let refusal = daemon
        .connect_as(User::nth(0))
        .try_call("jobs.reap", first.clone());
    assert!(refusal.is_err());
    assert_stops(&daemon, first, &workers);
    judge.assert_empty();
}

/// The caller may mean the later process, whose subtree is gone.
fn an_exited_process_cannot_be_named_once_its_pid_has_been_used_again() {
    let daemon = Daemon::start(Source::Ebpf);
    let (judge, later) = wait_for("the pid is used again", || {
        let judge = Judge::finished(&mut sh("sleep 600 &"));
        Bystander::at(judge.pid()).map(|later| (judge, later))
    });
    drop(later);
    let mut client = daemon.connect(Framing::Lines);
    assert!(
        client
            .try_call("jobs.reap", json!({"under": judge.pid()}))
            .is_err()
    );
    assert!(!judge.is_empty());
}

fn a_deferred_choice_outlasts_a_restart() {
    let mut daemon = Daemon::start(Source::Ebpf);
    let ((chosen, _), (awaited, pid)) = (idle_in("tree"), idle_in("elsewhere"));
    let verdict = reap(
        &daemon,
        json!({"dir": here().join("tree"), "when_exits": pid}),
    );
    assert_eq!(verdict["outcome"], "pending");
    let (later, _) = idle_in("tree");
    daemon.restart();
    drop(awaited);
    chosen.wait_empty();
    wait_until("the reap has ended", || daemon.pending_reaps() == 0);
    assert!(!later.is_empty());
}

fn an_id_may_be_cut_and_an_ambiguous_one_lists_the_jobs(source: Source) {
    let (daemon, user) = (Daemon::start(source), User::nth(0));
    // With one more than there are hex digits, two ids begin alike.
    let jobs = [(); 17].map(|()| Judge::idle_with(|idle| idle.mark(&Mark::job()).user(user)));
    let id = |job: &Judge| {
        let marks = daemon.process(job.pid())["marks"].take();
        marks.as_array().unwrap().last().unwrap()["id"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let mut ids = jobs.each_ref().map(id);
    let (mut client, first) = (daemon.connect_as(user), ids[0].clone());
    ids.sort();
    let pair = ids
        .windows(2)
        .find(|pair| pair[0][..1] == pair[1][..1])
        .unwrap();
    let refusal = client
        .try_call("jobs.reap", json!({"job": pair[0][..1]}))
        .unwrap_err();
    assert!(
        pair.iter()
            .all(|id| refusal["message"].as_str().unwrap().contains(id)),
        "{refusal}"
    );
    let vague = ["reap", "--job", &first[..3]];
    daemon.tracker(vague).user(user).run().exits(2);
    let stranger = daemon
        .connect_as(User::nth(1))
        .try_call("jobs.reap", json!({"job": first}));
    assert_eq!(
        stranger.unwrap_err()["message"],
        format!("no job of yours has the id {first}")
    );
    assert_eq!(
        client.call("jobs.reap", json!({"job": first[..7]}))["terminated"],
        json!([jobs[0].pid()])
    );
    assert!(jobs[1..].iter().all(|job| !job.is_empty()));
}

fn a_hung_file_system_holds_no_answer_up(source: Source) {
    let (daemon, hung) = (Daemon::start(source), write_file("hung", ""));
    let server = Judge::capture(fixture(["hanging-file", "hung"]).stdin(Stdio::piped()));
    wait_until("it is mounted", || {
        procfs::mounts().iter().any(|(at, _)| *at == hung)
    });
    let script = "setsid -w sh -c 'exec 7<hung 8>plain; fixture idle --ready holder &'";
    let _job = Judge::finished(sh(script).mark(&Mark::job()));
    let holder = read_pid("holder");
    server.signal(server.pid(), Signal::STOP);

    let ask = |args: &[&str]| daemon.tracker(args).arg("--json").run();
    assert_eq!(
        pids(&ask(&["why", "--file", "plain"]).exits(0).json()["processes"]),
        [holder]
    );
    assert_eq!(
        pids(&ask(&["leaks", "--dir", "."]).exits(0).json()["leaks"]),
        [holder]
    );
    for flag in ["--file", "--dir"] {
        ask(&["check", flag, "hung"])
            .exits(3)
            .says("hung: its file system does not answer");
    }
    server.signal(server.pid(), Signal::CONT);
}

fn bad_selectors_name_the_cause(source: Source) {
    let daemon = Daemon::start(source);
    for (params, cause) in [
        (
            json!({}),
            "give marker, job, under, cgroup, container, dir, port or file",
        ),
        (json!({"uid": 0}), "give marker, job"),
        (json!({"dir": "tree"}), "absolute path"),
        (json!({"dir": "/a/../b"}), "/a/../b"),
        (json!({"dir": "/".repeat(5000)}), "at most 4096 bytes"),
        (json!({"under": 1, "uid": 0}), "the whole host"),
        (json!({"port": 0}), "from 1 to 65535"),
        (json!({"job": ""}), "no job of yours"),
        (
            json!({"job": "a", "marker": Mark::job().json()}),
            "not both",
        ),
        (json!({"under": 1 << 23, "dir": here()}), "pid 8388608"),
    ] {
        let refusal = daemon
            .connect(Framing::Lines)
            .try_call("jobs.check", params)
            .unwrap_err();
        assert!(
            refusal["message"].as_str().unwrap().contains(cause),
            "{refusal}"
        );
    }
}
