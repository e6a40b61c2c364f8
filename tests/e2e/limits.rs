//! At a limit everything works. Past it, only the answers that could be wrong lose their certainty.

use std::process::Command;
use std::time::Instant;

use tracker_tests::*;

pub fn tests(suite: &mut Suite) {
    suite
        .test(a_mark_that_is_too_deep_outlasts_other_jobs)
        .needs([Need::Bpf]);
    suite
        .test(too_many_such_jobs_leave_doubt_about_their_user)
        .needs([Need::Bpf]);
    let limited = [Need::Root, Need::Program("prlimit")];
    suite
        .test(run_stops_a_job_at_its_limit_of_processes)
        .needs(limited);
    suite
        .test(bg_stops_a_job_at_its_limit_of_processes)
        .needs(limited);
    suite
        .test(reap_works_with_no_room_for_a_thread)
        .needs(limited);
    suite.per_source(thirty_two_markers_with_the_longest_names_and_values);
    suite.per_source(a_mark_deep_in_a_large_environment);
    // Every daemon on the machine warns of it.
    suite.per_source(a_value_that_is_too_long).exclusive();
    suite.test(nested_marks).needs([Need::Bpf]);
    suite
        .test(a_full_process_map_never_gives_a_false_clean)
        .needs([Need::Bpf])
        .exclusive();
}

#[track_caller]
fn assert_not_clean_by_lineage(report: &Value) {
    assert!(
        report["outcome"] != "clean" || report["basis"] == "scan",
        "{report}"
    );
}

fn thirty_two_markers_with_the_longest_names_and_values(source: Source) {
    let marks: Vec<_> = (0..32)
        .map(|number| Mark {
            name: format!("{number:N>64}"),
            value: format!("{:v>255}", fresh()),
        })
        .collect();
    let flags = marks.iter().flat_map(|mark| ["--marker", &mark.name]);
    let daemon = Daemon::with(source).args(flags).start();
    for mark in &marks {
        let judge = Judge::idle(mark);
        let list = daemon.call("processes.list", json!({"marker": mark.json()}));
        assert_eq!(
            (pids(&list["processes"]), &list["basis"]),
            (vec![judge.pid()], &json!(source.basis()))
        );
    }
}

fn a_mark_deep_in_a_large_environment(source: Source) {
    let daemon = Daemon::start(source);
    let many: Vec<_> = (0..16_383).map(|number| format!("V{number}=x")).collect();
    let huge = vec![format!("HUGE={}", "x".repeat(100_000))];
    for before in [many, huge] {
        let (mark, ready) = (Mark::job(), fresh());
        let judge = Judge::spawn(
            fixture(["raw-environment", &ready])
                .args(before)
                .arg(mark.arg()),
        );
        read_pid(ready);
        assert_eq!(daemon.reap(&mark).exits(0).json()["basis"], source.basis());
        judge.assert_empty();
    }
}

fn a_value_that_is_too_long(source: Source) {
    let daemon = Daemon::start(source);
    let (outer, mut long) = (Mark::of("COMMONLY_TURN_ID"), Mark::job());
    long.value = format!("{:v<1000}", long.value);
    let judge = Judge::idle_with(|idle| idle.mark(&outer).mark(&long));

    let pid = judge.pid().to_string();
    let named = format!("were started with one: pid {pid}");
    let warnings = daemon.call("daemon.status", json!({}))["warnings"].to_string();
    assert!(warnings.contains(&named), "{warnings}");
    daemon.tracker(["jobs"]).run().says("over 255 bytes");
    assert_eq!(daemon.process(judge.pid())["value_too_long"], true);
    let why = daemon.tracker(["why", &pid]).run().exits(0).stdout;
    assert!(why.contains("over 255 bytes"), "{why}");

    let cut = Mark {
        value: long.value[..255].into(),
        ..long.clone()
    };
    assert_eq!(daemon.members(&cut), [0; 0]);
    match daemon
        .connect(Framing::Lines)
        .try_call("jobs.check", json!({"marker": long.json()}))
    {
        Ok(report) => assert_eq!(pids(&report["survivors"]), [judge.pid()]),
        Err(error) => assert!(
            error["message"].as_str().unwrap().contains("255"),
            "{error}"
        ),
    }
    assert_eq!(daemon.reap(&outer).exits(0).json()["basis"], source.basis());
    judge.assert_empty();
}

/// One mark more than fits on a process, and the words that bring them in, in order.
fn too_many_marks(daemon: &Daemon) -> (Vec<Mark>, String) {
    // Whatever started the tests may have left marks on them.
    let room = 16
        - daemon.process(std::process::id())["marks"]
            .as_array()
            .unwrap()
            .len();
    let marks: Vec<_> = (0..=room).map(|_| Mark::job()).collect();
    let execs = marks
        .iter()
        .map(|mark| format!("env {} ", mark.arg()))
        .collect();
    (marks, execs)
}

fn nested_marks() {
    let daemon = Daemon::start(Source::Ebpf);
    let (marks, execs) = too_many_marks(&daemon);
    let judge = Judge::finished(&mut sh(format!(
        "{execs} env -i $(command -v fixture) idle --ready pid &"
    )));
    let pid = read_pid("pid");

    let (too_deep, carried) = marks.split_last().unwrap();
    for mark in carried {
        assert_eq!(daemon.members(mark), [pid]);
    }
    assert_not_clean_by_lineage(&daemon.check(too_deep).json());
    assert_eq!(daemon.reap(&marks[0]).exits(0).json()["basis"], "lineage");
    judge.assert_empty();
}

fn a_full_process_map_never_gives_a_false_clean() {
    let config = format!("[limits]\nprocesses = {}", procfs::table().len() + 100);
    let daemon = Daemon::with(Source::Ebpf).config(config).start();
    let (ended, older, newer, later) = (Mark::job(), Mark::job(), Mark::job(), Mark::job());
    sh(":").mark(&ended).run().exits(0);
    let hide = "env -i $(command -v fixture) idle --ready";
    let mut waiting = sh(format!("echo $$ > shell; read -r _; {hide} older &"));
    let mut older_job = Judge::spawn(waiting.mark(&older).stdin(std::process::Stdio::piped()));
    read_pid("shell");

    let crowd = Judge::finished(&mut sh("for i in $(seq 300); do sleep 600 & done"));
    daemon.pause();
    older_job.stdin = None;
    older_job.wait();
    let _newer_job = Judge::finished(sh(format!("{hide} newer &")).mark(&newer));
    let _ = (read_pid("older"), read_pid("newer"));
    daemon.resume();

    assert_not_clean_by_lineage(&daemon.check(&older).json());
    assert_not_clean_by_lineage(&daemon.check(&newer).json());
    assert_eq!(daemon.check(&ended).exits(0).json()["basis"], "lineage");

    drop(crowd);
    daemon.call("daemon.status", json!({}));
    let recovered = Judge::idle(&later);
    assert_eq!(daemon.reap(&later).exits(0).json()["basis"], "lineage");
    recovered.assert_empty();
    assert_not_clean_by_lineage(&daemon.check(&older).json());
}

/// A script that runs more jobs than one user's that are remembered.
fn many_short_jobs() -> String {
    format!(
        "for i in $(seq 1100); do TRACKER_JOB={}-$i /bin/true; done",
        fresh()
    )
}

#[track_caller]
fn assert_unknown_over_a_restart(daemon: &mut Daemon, check: impl Fn(&Daemon) -> Finished) {
    assert_eq!(check(daemon).json()["outcome"], "unknown");
    daemon.restart();
    assert_eq!(check(daemon).json()["outcome"], "unknown");
}

fn a_mark_that_is_too_deep_outlasts_other_jobs() {
    let (mut daemon, user) = (Daemon::with(Source::Ebpf).pinned().start(), User::nth(0));
    let (marks, execs) = too_many_marks(&daemon);
    let check = |daemon: &Daemon, mark: &Mark| {
        let mut check = daemon.tracker(["check", "--json", "--marker", &mark.arg()]);
        check.user(user).run()
    };
    let hidden = format!("{execs} env -i $(command -v fixture) idle --ready pid &");
    let _judge = Judge::finished(sh(hidden).user(user));
    read_pid("pid");
    sh(many_short_jobs()).user(user).run().exits(0);
    assert_unknown_over_a_restart(&mut daemon, |daemon| check(daemon, marks.last().unwrap()));
    check(&daemon, &Mark::job()).exits(0);
}

/// Every daemon on the machine sees these jobs, so they are a user's whom no other test has.
fn too_many_such_jobs_leave_doubt_about_their_user() {
    let (mut daemon, user) = (Daemon::with(Source::Ebpf).pinned().start(), User::nth(0));
    let (marks, execs) = too_many_marks(&daemon);
    let check = |daemon: &Daemon, user| {
        let mut check =
            daemon.tracker(["check", "--json", "--marker", &marks.last().unwrap().arg()]);
        check.user(user).run()
    };
    let hide = "env -i $(command -v fixture) idle --ready pid &";
    let _judge = Judge::finished(sh(format!("{execs} {hide}")).user(user));
    read_pid("pid");
    let (full, _) = execs.rsplit_once("env ").unwrap();
    let many = format!("{full} sh -c '{}'", many_short_jobs());
    sh(many).user(user).run().exits(0);
    assert_unknown_over_a_restart(&mut daemon, |daemon| check(daemon, user));
    let cause = check(&daemon, user).json()["cause"].to_string();
    assert!(cause.contains("than are remembered"), "{cause}");
    check(&daemon, User::nth(1)).exits(0);
}

/// `tracker WORDS`, alone, as a user who may have that many processes and threads.
fn limited_to(tasks: u32, words: &str) -> Command {
    let mut command = Command::new("prlimit");
    command.args([&format!("--nproc={tasks}"), "tracker"]);
    command.args(words.split(' ')).user(User::nth(0));
    command
}

fn run_stops_a_job_at_its_limit_of_processes() {
    let mut run = limited_to(20, "run --timeout 2s -- fixture fill refused");
    let mut judge = Judge::capture(&mut run);
    read_pid("refused");
    judge.wait();
    judge.assert_empty();
    judge.output().exits(124);
}

fn bg_stops_a_job_at_its_limit_of_processes() {
    let judge = Judge::finished(&mut limited_to(
        20,
        "bg start --name job -- fixture fill refused",
    ));
    read_pid("refused");
    // A limit counts all of the user's processes, so it would keep this one from starting.
    let mut stop = tracker(["bg", "stop", "--json", "job"]);
    let began = Instant::now();
    let stopped = stop.user(User::nth(0)).run().exits(0).json();
    // Later than this, the command gives up on the supervisor and reaps by itself.
    assert!(began.elapsed() < patience());
    assert_eq!(stopped["cleanup"]["outcome"], "clean", "{stopped}");
    judge.wait_empty();
}

fn reap_works_with_no_room_for_a_thread() {
    let mark = Mark::job();
    let job = Judge::idle_with(|idle| idle.mark(&mark).user(User::nth(0)));
    limited_to(1, &format!("reap --marker {}", mark.arg()))
        .run()
        .exits(0);
    job.assert_empty();
}
