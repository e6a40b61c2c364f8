//! Bad requests get a clear error, and no job's conduct harms its supervisor.

use std::fs;

use tracker_tests::*;

use super::{Bg, each, pid, state};

pub fn tests(suite: &mut Suite) {
    suite.test(is_refused_by_cause_and_other_jobs_go_on);
    suite.test(only_one_of_many_starts_gets_the_name);
    suite.test(a_command_in_one_word_is_shown_its_right_form);
    suite.test(a_closed_stdin_is_an_error);
    suite.test(a_job_that_never_reads_holds_up_only_the_writer);
    suite.test(floods_do_not_grow_the_supervisor);
    suite
        .test(a_full_disk_loses_output_and_nothing_else)
        .needs([Need::Root]);
    suite.test(a_damaged_or_newer_record_hides_no_other_job);
    suite.test(a_stopped_supervisor_does_not_hang_stop);
    suite.test(a_deep_directory_works);
}

fn is_refused_by_cause_and_other_jobs_go_on() {
    let bg = Bg::running("--watch kept", "cat");
    write_file("plain", "");
    for (words, cause) in [
        ("start --name a", "<COMMAND>"),
        (
            "start --name missing -- no-such-program",
            "cannot run no-such-program: No such file",
        ),
        (
            "start --name a --dir /no/such -- true",
            "directory `/no/such`: No such file",
        ),
        (
            "start --name a --dir plain -- true",
            "directory `plain`: Not a directory",
        ),
        (
            "start --name a --watch-regex ( -- true",
            "bad regex `(`: unclosed group",
        ),
        (
            "start --name a --wait-for [ --regex -- true",
            "bad regex `[`",
        ),
        (
            &format!("start --name a --watch {} -- true", "x".repeat(501)),
            "at most 500 characters",
        ),
        ("start --name job -- true", "`job` is already running"),
        ("start --name a\x1b[2J -- true", "no control characters"),
        (
            "update job --replace --watch fine --watch-regex *",
            "bad regex `*`",
        ),
        (
            "update job --remove other",
            "no watch has the pattern `other`",
        ),
        ("output job --filter ( --regex", "bad regex"),
        ("output job --after soon", "a cursor looks like"),
        ("stop job --grace 2d", "at most 24 hours"),
        ("wait job --for-port 0", "from 1 to 65535, or `any`"),
        (
            "start --name a --wait-for-port http -- true",
            "from 1 to 65535",
        ),
        ("restart job --wait-for ( --regex", "bad regex"),
        ("restart job --grace 2d", "at most 24 hours"),
        ("signal job LOUD", "no such signal"),
        ("signal job 0", "no such signal"),
        ("stop nobody", "no job is named `nobody`"),
        ("write missing text", "`missing` has finished"),
    ] {
        bg.run(words).exits(2).says(cause);
    }
    let jobs = bg.json("list")["jobs"].take();
    assert_eq!(
        each(&jobs, &["name", "status", "reason"]),
        ["job running", "missing exited spawn_error"]
    );
    assert_eq!(each(&jobs[0]["watches"], &["pattern"]), ["kept"]);
}

fn a_command_in_one_word_is_shown_its_right_form() {
    for (line, form) in [
        ("npm run dev", "`-- npm run dev`"),
        ("./app --token hunter2", "`-- ./app --token ***`"),
        ("make && ./app", "`-- sh -c 'make && ./app'`"),
        ("echo 'a b'", r"`-- sh -c 'echo '\''a b'\'''`"),
        ("DB=hunter2 ./app", "`-- sh -c '...'`"),
    ] {
        let refused = tracker(["bg", "start", "--name", "job", line]).run();
        assert!(!refused.exits(2).says(form).stderr.contains("hunter2"));
    }
    sh("cp /bin/sh 'my app' && tracker bg start --name job './my app'")
        .run()
        .exits(0);
}

fn only_one_of_many_starts_gets_the_name() {
    let bg = Bg::default();
    let starts = [(); 6].map(|()| Judge::spawn(&mut bg.starter("", "cat")));
    let mut statuses = starts.each_ref().map(|start| start.wait().code().unwrap());
    statuses.sort_unstable();
    assert_eq!(statuses, [0, 2, 2, 2, 2, 2]);
}

fn a_closed_stdin_is_an_error() {
    for (script, close) in [
        ("exec <&-; echo up; sleep 600", false),
        ("echo up; sleep 600", true),
    ] {
        let bg = Bg::running("--wait-for up", script);
        if close {
            bg.stdout("write job --close");
        }
        bg.run("write job text")
            .exits(2)
            .says("the stdin of `job` is closed");
        assert_eq!(state(&bg.json("stop job")), "killed signal 15");
    }
}

fn peak_kib(job: &Value) -> u32 {
    let peak = procfs::status(pid(&job["supervisor_pid"]), "VmHWM").unwrap();
    peak.trim_end_matches(" kB").parse().unwrap()
}

fn a_job_that_never_reads_holds_up_only_the_writer() {
    let bg = Bg::running("", "sleep 600");
    let before = peak_kib(&bg.job());
    let flood = "head -c 100000000 /dev/zero | tracker bg write job --timeout 100ms";
    sh(flood)
        .run()
        .exits(3)
        .says("not reading its stdin: only the first");
    assert!(peak_kib(&bg.job()) < before + 4096);
    assert_eq!(state(&bg.json("stop job")), "killed signal 15");
}

fn floods_do_not_grow_the_supervisor() {
    let script =
        "read _; head -c 2000000 /dev/urandom >&2; head -c 100000000 /dev/zero; echo NEEDLE; cat";
    let bg = Bg::running("--watch NEEDLE", script);
    let before = peak_kib(&bg.job());
    bg.stdout("write job go");
    let notice = wait_for("the watch fires", || {
        Some(bg.stdout("notices")).filter(|text| !text.is_empty())
    });
    assert!(notice.ends_with("\\x00NEEDLE\n") && notice.len() < 2048);
    assert!(peak_kib(&bg.job()) < before + 4096);
    for stream in ["stdout", "stderr"] {
        let shown = bg.stdout(&format!("output job --stream {stream}"));
        assert!((1000..=50 << 10).contains(&shown.len()));
        assert!(!shown.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t')));
    }
}

fn a_full_disk_loses_output_and_nothing_else() {
    sh("mkdir .local && mount -t tmpfs -o size=1m none .local")
        .run()
        .exits(0);
    let bg = Bg::running("", "read _; seq 500000; exit 5");
    bg.stdout("start --name other -- cat");
    sh("cat /dev/zero > .local/filler").run().exits(1);
    bg.run("start --name third -- cat")
        .exits(3)
        .says("No space left on device");

    bg.stdout("write job go");
    assert_eq!(state(&bg.ended()), "exited exit 5");
    bg.run("output job")
        .exits(0)
        .says("some output was lost: No space left on device");

    fs::remove_file(".local/filler").unwrap();
    let mut notices = Vec::new();
    wait_until("the notices are written", || {
        notices.extend(bg.notices());
        notices == ["turn log_error", "turn end"]
    });
    bg.stdout("write other hello");
    bg.stdout("wait other --for hello");
    assert_eq!(each(&bg.json("list")["jobs"], &["name"]), ["job", "other"]);
}

fn a_damaged_or_newer_record_hides_no_other_job() {
    let bg = Bg::running("", "cat");
    let jobs = scratch(".local/state/tracker/bg/jobs");
    for (id, record) in [("damaged", "{\"vers"), ("newer", r#"{"version": 2}"#)] {
        fs::create_dir(jobs.join(id)).unwrap();
        for file in ["record.json", "record.next"] {
            fs::write(jobs.join(id).join(file), record).unwrap();
        }
    }
    let list = bg
        .run("list --json")
        .exits(0)
        .says("damaged/record.json")
        .says("format 2");
    assert_eq!(each(&list.json()["jobs"], &["name"]), ["job"]);
    bg.stdout("clear");
    assert!(!jobs.join("damaged").exists() && jobs.join("newer").exists());
}

fn a_stopped_supervisor_does_not_hang_stop() {
    let bg = Bg::running("", "exec sleep 600");
    let job = bg.job();
    procfs::signal_own(pid(&job["supervisor_pid"]), Signal::STOP);
    assert_eq!(bg.json("stop job")["status"], "killed");
    assert!(!procfs::is_live(pid(&job["pid"])));
}

fn a_deep_directory_works() {
    let script = "tracker bg start --name job -- cat && tracker bg write job hi --close && tracker bg wait job";
    sh(script)
        .env("TRACKER_BG_DIR", "deep/".repeat(40))
        .run()
        .exits(0);
}
