//! How jobs begin and end.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tracker_tests::*;

use super::{Bg, each, end, on_every_host, pid, replace_unseen, state};

pub fn tests(suite: &mut Suite) {
    suite.test(a_kept_process_that_no_scan_finds_is_not_clean);
    for state in ["block", "ignore"] {
        suite.row(an_inherited_sigchld_state_hides_no_exit, state, state);
    }
    for (name, row) in [
        ("success", ("true", "exited exit 0", 0)),
        ("failure", ("exit 7", "exited exit 7", 7)),
        ("signal", ("kill -9 $$", "killed signal 9", 137)),
        ("own_process_group", ("kill 0", "killed signal 15", 143)),
    ] {
        suite.row(status_tells_how_it_ended, name, row);
    }
    on_every_host(suite, stop_is_a_full_reap);
    on_every_host(suite, leftovers_end_with_the_command);
    on_every_host(suite, a_kept_process_goes_on_and_is_still_heard);
    on_every_host(suite, survives_the_death_of_its_supervisor);
    on_every_host(suite, ends_with_the_job_around_it_unless_kept);
    suite.per_source(outlives_a_restart_of_the_daemon);
    suite.per_source(goes_on_when_the_daemon_is_gone);
    suite.per_source(the_daemons_rules_outlast_it_and_the_supervisor);
    suite.per_source(an_outer_reap_ends_it_unless_kept);
    suite.test(a_stop_that_cannot_begin_leaves_the_job_running);
    suite.test(clear_leaves_a_job_whose_record_fails_to_read);
    suite.test(is_terminating_during_the_grace);
    suite
        .test(what_cannot_be_killed_is_a_terminate_timeout)
        .needs([Need::Root, Need::Program("setpriv")]);
    suite.test(an_end_that_nobody_saw_is_lost);
    suite
        .test(a_pid_that_was_reused_is_not_the_job)
        .needs([Need::Root]);
    suite.test(outlives_its_shell_and_holds_none_of_its_pipes);
    suite.test(belongs_to_its_user_alone).needs([Need::Root]);
    suite.test(clear_forgets_only_finished_jobs);
    suite.test(remembers_the_newest_fifty);
}

/// Three processes, of which one has left the session and dropped its environment.
const TREE: &str = "(env -i setsid sh -c 'echo $$ > escapee; exec sleep 600' &); sleep 600 & wait";

fn status_tells_how_it_ended((script, expected, status): (&str, &str, i32)) {
    let bg = Bg::finished("", script);
    assert_eq!(state(&bg.job()), expected);
    bg.run("wait job").exits(status);
    assert_eq!(state(&bg.json("stop job")), expected);
}

fn stop_is_a_full_reap(source: Option<Source>) {
    let bg = Bg::on(source);
    let judge = Judge::finished(&mut bg.starter("", TREE));
    let escapee = read_pid("escapee");
    let job = bg.job();
    assert_eq!(state(&job), "running");
    let mark = format!("TRACKER_JOB={}", job["mark"].as_str().unwrap());
    let jobs = bg.pointed(tracker(["jobs", "--json"])).run().json();
    assert!(each(&jobs["jobs"], &["name", "value"]).contains(&mark.replace('=', " ")));
    let listed = bg
        .pointed(tracker(["ps", "--json", "--marker", &mark]))
        .run()
        .json();
    assert!(pids(&listed["processes"]).contains(&pid(&job["pid"])));

    assert_eq!(state(&bg.json("stop job")), "killed signal 15");
    assert!(!procfs::is_live(escapee));
    assert!(
        judge
            .left()
            .iter()
            .all(|&left| left == pid(&job["supervisor_pid"]))
    );
    judge.wait_empty();
}

fn leftovers_end_with_the_command(source: Option<Source>) {
    let bg = Bg::on(source);
    bg.start("", "setsid sleep 600 & echo $! > left");
    assert_eq!(state(&bg.ended()), "exited exit 0");
    assert!(!procfs::is_live(read_pid("left")));
    assert!(
        bg.stdout("notices")
            .contains("stopped 1 process that it left")
    );
}

fn a_kept_process_goes_on_and_is_still_heard(source: Option<Source>) {
    let bg = Bg::on(source);
    sh("mkfifo go").run().exits(0);
    let kept = "TRACKER_KEEP=1 sh -c 'echo $$ > kept; read _ < go; echo later; exec sleep 600' &";
    let judge =
        Judge::finished(&mut bg.starter("", &format!("{kept} exec env TRACKER_KEEP=1 sleep 600")));
    let kept = read_pid("kept");
    assert_eq!(state(&bg.json("stop job")), "killed signal 15");
    fs::write("go", "\n").unwrap();
    wait_until("its output is logged", || {
        bg.stdout("output job") == "later\n"
    });
    assert!(procfs::is_live(kept));
    bg.json("stop job --include-kept");
    judge.wait_empty();
}

fn survives_the_death_of_its_supervisor(source: Option<Source>) {
    let bg = Bg::on(source);
    // Only the probes can still place a process that has neither the marker nor a parent.
    let script = if source == Some(Source::Ebpf) {
        TREE.into()
    } else {
        TREE.replace("env -i", "")
    };
    let judge = Judge::finished(&mut bg.starter("--wait-for up", &format!("echo up; {script}")));
    read_pid("escapee");
    end(&bg.job()["supervisor_pid"], Signal::KILL);

    let job = bg.job();
    assert_eq!(
        (&*state(&job), &job["supervisor_pid"]),
        ("running", &Value::Null)
    );
    assert!(bg.stdout("list").contains("supervisor gone"));
    assert_eq!(bg.stdout("output job"), "up\n");
    bg.run("write job text")
        .exits(3)
        .says("supervisor of `job` is gone");
    end(&job["pid"], Signal::KILL);
    assert_eq!(state(&bg.job()), "running", "its other processes still run");

    assert_eq!(state(&bg.json("stop job")), "killed lost");
    judge.assert_empty();
    assert_eq!(state(&bg.job()), "killed lost");
}

fn an_end_that_nobody_saw_is_lost() {
    let bg = Bg::default();
    let job = bg.start("", "exec sleep 600");
    end(&job["supervisor_pid"], Signal::KILL);
    end(&job["pid"], Signal::KILL);
    assert_eq!(state(&bg.job()), "exited lost");
    bg.run("wait job").exits(3);
    assert_eq!(bg.notices(), ["turn end"]);
}

fn a_pid_that_was_reused_is_not_the_job() {
    let bg = Bg::default();
    let job = bg.start("", "exec sleep 600");
    let bystander = replace_unseen(&job);
    assert_eq!(state(&bg.json("stop job")), "exited lost");
    bystander.assert_untouched();
}

const TWO_INNER_JOBS: &str =
    "tracker bg start --name job --wait-for up -- sh -c 'setsid sleep 600 & echo up; wait' &&
    tracker bg start --name kept --keep -- sleep 600";

#[track_caller]
fn assert_only_the_kept_job_is_left(bg: &Bg, judge: &Judge) {
    let jobs = bg.json("list")["jobs"].take();
    assert_eq!(
        each(&jobs, &["name", "status"]),
        ["job killed", "kept running"]
    );
    let mut kept = [pid(&jobs[1]["supervisor_pid"]), pid(&jobs[1]["pid"])];
    kept.sort_unstable();
    assert_eq!(judge.left(), kept);
    assert_eq!(state(&bg.json("stop kept")), "killed signal 15");
    judge.wait_empty();
}

fn ends_with_the_job_around_it_unless_kept(source: Option<Source>) {
    let bg = Bg::on(source);
    let judge =
        Judge::finished(&mut bg.pointed(tracker(["run", "--", "sh", "-c", TWO_INNER_JOBS])));
    assert_only_the_kept_job_is_left(&bg, &judge);
}

fn an_outer_reap_ends_it_unless_kept(source: Source) {
    let (bg, outer) = (Bg::on(Some(source)), Mark::of("CODEX_THREAD_ID"));
    let judge = Judge::finished(bg.pointed(sh(TWO_INNER_JOBS)).mark(&outer));
    bg.pointed(tracker(["reap", "--marker", &outer.arg()]))
        .run()
        .exits(0);
    assert_only_the_kept_job_is_left(&bg, &judge);
}

fn outlives_a_restart_of_the_daemon(source: Source) {
    let mut bg = Bg::on(Some(source));
    let judge = Judge::finished(&mut bg.starter("", &format!("read line; echo got $line; {TREE}")));
    bg.daemon.as_mut().unwrap().kill();
    bg.stdout("write job this");
    bg.stdout("wait job --for this");
    read_pid("escapee");
    bg.daemon.as_mut().unwrap().launch();
    assert_eq!(state(&bg.json("stop job")), "killed signal 15");
    judge.wait_empty();
}

fn goes_on_when_the_daemon_is_gone(source: Source) {
    let mut bg = Bg::on(Some(source));
    let judge = Judge::finished(&mut bg.starter("", TREE));
    read_pid("escapee");
    bg.daemon.as_mut().unwrap().kill();
    bg.run("start --name other -- true")
        .exits(3)
        .says("no daemon answers");
    assert_eq!(state(&bg.json("stop job")), "killed signal 15");
    judge.wait_empty();
}

fn the_daemons_rules_outlast_it_and_the_supervisor(source: Source) {
    let rules = "[[marker]]\nname = 'TRACKER_JOB'\nkeep = ['STAY=1']\nspare = ['executable:sleep']";
    let mut bg = Bg {
        daemon: Some(Daemon::with(source).config(rules).start()),
    };
    let script = "STAY=1 fixture idle --ready kept & sleep 600 & echo $! > spared
                  exec fixture idle --ready command";
    let judge = Judge::finished(&mut bg.starter("", script));
    let mut left = [read_pid("kept"), read_pid("spared")];
    left.sort_unstable();
    read_pid("command");
    wait_until("sleep runs", || {
        procfs::status(read_pid("spared"), "Name").unwrap() == "sleep"
    });
    end(&bg.job()["supervisor_pid"], Signal::KILL);
    bg.daemon.as_mut().unwrap().kill();
    // With the daemon down and no subreaper, a member that hid its marker could be missed.
    let stopped = bg.run("stop job --json").exits(3).json();
    assert_eq!(pids(&stopped["cleanup"]["spared"]), left);
    assert_eq!(judge.left(), left);
}

fn job_directory(job: &Value) -> std::path::PathBuf {
    scratch(".local/state/tracker/bg/jobs").join(job["id"].as_str().unwrap())
}

fn a_stop_that_cannot_begin_leaves_the_job_running() {
    let bg = Bg::default();
    let judge = Judge::finished(&mut bg.starter("", "exec fixture idle --ready command"));
    let (command, job) = (read_pid("command"), bg.job());
    end(&job["supervisor_pid"], Signal::KILL);
    let rules = job_directory(&job).join("rules.json");
    fs::write(&rules, "damaged").unwrap();
    let stop = bg.run("stop job").exits(1).stdout;
    assert!(stop.contains("rules.json"), "{stop}");
    bg.run("restart job").says("was not started again");
    assert_eq!(
        (judge.left(), &bg.job()["ended"]),
        (vec![command], &Value::Null)
    );

    fs::remove_file(rules).unwrap();
    bg.stdout("stop job");
    judge.assert_empty();
}

fn clear_leaves_a_job_whose_record_fails_to_read() {
    let bg = Bg::finished("", "echo kept");
    let (job, aside) = (job_directory(&bg.job()), scratch("record"));
    fs::rename(job.join("record.json"), &aside).unwrap();
    fs::create_dir(job.join("record.json")).unwrap();
    bg.stdout("clear");
    fs::remove_dir(job.join("record.json")).unwrap();
    fs::rename(aside, job.join("record.json")).unwrap();
    assert_eq!(bg.stdout("output job"), "kept\n");
}

fn is_terminating_during_the_grace() {
    let bg = Bg::running(
        "--wait-for up",
        "trap 'echo deaf' TERM; echo up; while :; do read _; done",
    );
    let patient = Judge::spawn(&mut bg.command("stop job --grace 10m"));
    bg.stdout("wait job --for deaf");
    assert_eq!(state(&bg.job()), "terminating");
    assert_eq!(state(&bg.json("stop job --grace 0s")), "killed signal 9");
    assert_eq!(patient.wait().code(), Some(0));
}

fn what_cannot_be_killed_is_a_terminate_timeout() {
    let (bg, user, other) = (Bg::default(), User::nth(0), User::nth(1));
    // The job may change its user, and its supervisor may then not signal it.
    let start = format!(
        "setpriv --reuid {} --inh-caps +setuid --ambient-caps +setuid tracker bg start --name job \
         --wait-for up -- setpriv --reuid {} sh -c 'echo up; exec sleep 600'",
        user.0, other.0
    );
    sh(start).env("HOME", user.home()).run().exits(0);
    let job = bg
        .command("stop job --grace 0s --json")
        .user(user)
        .run()
        .exits(1)
        .json();
    assert_eq!(state(&job), "terminate_timeout kill_timeout");
    assert_eq!(
        each(&job["cleanup"]["survivors"], &["reason"]),
        ["not permitted"]
    );
    end(&job["pid"], Signal::KILL);
    assert_eq!(
        state(&bg.command("wait job --json").user(user).run().json()["job"]),
        "killed signal 9"
    );
}

fn outlives_its_shell_and_holds_none_of_its_pipes() {
    let script = "tracker bg start --name job -- cat 7>&1; kill -HUP 0";
    let mut shell = Judge::capture(sh("exec setsid sh -c \"$0\"").arg(script));
    assert!(shell.output().stdout.starts_with("started job"));
    let bg = Bg::default();
    bg.stdout("write job alive");
    bg.stdout("wait job --for alive");
}

fn belongs_to_its_user_alone() {
    let (bg, user, other) = (Bg::default(), User::nth(0), User::nth(1));
    let start =
        sh("umask 0; tracker bg start --json --name job --wait-for up -- sh -c 'echo up; cat'")
            .user(user)
            .run();
    let job = &start.exits(0).json()["job"];
    let uids = procfs::status(pid(&job["supervisor_pid"]), "Uid").unwrap();
    assert!(uids.split('\t').all(|uid| uid == user.0.to_string()));

    let store = user.home().join(".local/state/tracker/bg");
    let log = store
        .join("jobs")
        .join(job["id"].as_str().unwrap())
        .join("stdout.0");
    assert_eq!(log.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(other.act(|| fs::read(&log)).is_err());
    bg.command("stop job")
        .user(other)
        .run()
        .exits(2)
        .says("no job is named");
    bg.command("list")
        .env("HOME", user.home())
        .run()
        .exits(2)
        .says("belongs to another user");
}

fn clear_forgets_only_finished_jobs() {
    let bg = Bg::finished("", "echo first");
    let logs = scratch(".local/state/tracker/bg/jobs").join(bg.job()["id"].as_str().unwrap());
    bg.start("--wait-for second", "echo second; cat");
    assert_eq!(bg.stdout("output job"), "second\n");
    assert!(logs.join("stdout.0").exists());
    assert_eq!(bg.json("clear"), json!({"cleared": ["job"]}));
    assert!(!logs.exists());
    bg.run("clear job").exits(2).says("still running");
    assert_eq!(each(&bg.json("list")["jobs"], &["status"]), ["running"]);
}

fn remembers_the_newest_fifty() {
    let bg = Bg::running("", "cat");
    // A command that cannot start is the quickest way to a finished job.
    for number in 0..53 {
        bg.run(&format!("start --name {number} -- /no/such/program"))
            .exits(2);
    }
    let expected = ["job".to_owned()]
        .into_iter()
        .chain((3..53).map(|number| number.to_string()));
    assert_eq!(
        each(&bg.json("list")["jobs"], &["name"]),
        Vec::from_iter(expected)
    );
}

fn a_kept_process_that_no_scan_finds_is_not_clean() {
    let script = "env -i TRACKER_KEEP=1 $(command -v fixture) idle --ready kept &
        until [ -s kept ]; do sleep 0.01; done";
    let bg = Bg::finished("", script);
    for _ in 0..2 {
        let job = bg.run("--json stop job --include-kept").exits(3).json();
        assert_eq!(pids(&job["cleanup"]["spared"]), [read_pid("kept")]);
    }
}

fn an_inherited_sigchld_state_hides_no_exit(state: &str) {
    let inheriting = |words: &str| {
        let command = format!("exec env --{state}-signal=CHLD tracker {words} -- sh -c 'exit 7'");
        Judge::capture(&mut sh(command))
    };
    inheriting("run").output().exits(7);
    let mut start = inheriting("bg start --name job");
    start.output().exits(0);
    assert_eq!(Bg::default().ended()["exit_code"], 7);
}
