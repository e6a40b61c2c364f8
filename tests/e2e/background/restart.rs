//! Stopping a job and starting it again.

use std::io::read_to_string;
use std::net::TcpStream;

use tracker_tests::*;

use super::{Bg, each, end, fixed_port, on_every_host, pid, python, state, words};

pub fn tests(suite: &mut Suite) {
    let python = Need::Program("python3");
    suite
        .row(a_fixed_port_a_hundred_times, "alone", None)
        .needs([python])
        .slow();
    suite
        .row(a_fixed_port_a_hundred_times, "ebpf", Some(Source::Ebpf))
        .needs([python, Need::Bpf, Need::Checkout])
        .slow();
    suite.test(keeps_what_the_job_was_started_with);
    on_every_host(suite, does_not_move_the_job_into_the_callers);
    suite.test(works_with_no_supervisor);
    suite.test(does_not_follow_an_unknown_stop);
    suite.test(a_stop_calls_it_off);
    suite.test(says_if_the_command_does_not_start_again);
    suite.test(an_adopted_job_is_left_running);
}

/// It tells each client its pid, and takes its time over TERM.
const SERVER: &str = "
import os, signal, socket, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.01), os._exit(0)))
server = socket.create_server(('127.0.0.1', int(sys.argv[1])))
while True:
    with server.accept()[0] as client:
        client.sendall(str(os.getpid()).encode())
";

fn a_fixed_port_a_hundred_times(source: Option<Source>) {
    let (bg, port) = (Bg::on(source), fixed_port());
    write_file("server.py", SERVER);
    // The port is held by a process that outlives the command, in a session of its own.
    let script = format!("setsid {} -S server.py {port} & wait", python());
    let ready = format!("--wait-for-port {port} --timeout 30s");
    let judge = Judge::finished(&mut bg.starter(&ready, &script));
    let server = || {
        let answer = read_to_string(TcpStream::connect(("127.0.0.1", port)).unwrap());
        answer.unwrap().parse::<u32>().unwrap()
    };
    for round in 1..=100 {
        let old = server();
        assert_eq!(
            bg.json(&format!("restart job {ready}"))["port"],
            port,
            "round {round}"
        );
        assert!(server() != old && !procfs::is_live(old), "round {round}");
    }
    assert_eq!(bg.notices(), [""; 0]);
    judge.wait_left(3);
    bg.stdout("stop job");
    judge.wait_empty();
}

fn keeps_what_the_job_was_started_with() {
    let (bg, owner) = (Bg::default(), Judge::idle_with(|idle| idle));
    std::fs::create_dir("sub").unwrap();
    let flags = format!(
        "--dir sub --pty --inbox box --on-kill turn --watch up --ends-with {}",
        owner.pid()
    );
    let mut start = bg.starter(&flags, "echo up ${PWD##*/} $INHERITED; cat");
    let first = start.env("INHERITED", "starters").run().exits(0).json();
    bg.stdout("update job --watch added");
    let check = |line: &str| {
        let mut restart = bg.command("restart job --json --wait-for up");
        let awaited = restart.env("INHERITED", "callers").run().exits(0).json();
        let (job, same) = (
            &awaited["job"],
            [
                "name", "command", "dir", "pty", "inbox", "on_kill", "project",
            ],
        );
        assert_eq!(words(job, &same), words(&first, &same));
        assert_eq!(each(&job["watches"], &["pattern"]), ["up", "added"]);
        assert_eq!(bg.stdout("output job"), line);
    };
    check("up sub starters\n");
    // A finished job's environment has gone with its supervisor.
    bg.stdout("stop job");
    check("up sub callers\n");
    drop(owner);
    assert_eq!(bg.ended()["stopped_by"], "ends_with");
}

fn does_not_move_the_job_into_the_callers(source: Option<Source>) {
    let bg = Bg::on(source);
    let first = bg.start("", "cat");
    bg.pointed(sh("tracker run --strict -- tracker bg restart job"))
        .run()
        .exits(0);
    let second = bg.job();
    assert!(state(&second) == "running" && second["pid"] != first["pid"]);
}

fn works_with_no_supervisor() {
    let bg = Bg::default();
    let first = bg.start("", "exec sleep 600");
    end(&first["supervisor_pid"], Signal::KILL);
    assert_eq!(state(&bg.json("restart job")), "running");
    assert!(!procfs::is_live(pid(&first["pid"])));
}

fn a_stop_calls_it_off() {
    let bg = Bg::running(
        "--wait-for up",
        "trap 'echo deaf' TERM; echo up; while :; do read _; done",
    );
    let mut restart = Judge::capture(&mut bg.command("restart job --grace 10m"));
    bg.stdout("wait job --for deaf");
    bg.run("restart job").exits(2).says("is being restarted");
    bg.stdout("stop job --grace 0s");
    restart
        .output()
        .exits(2)
        .says("was not started again: it was stopped meanwhile");
    assert_eq!(each(&bg.json("list")["jobs"], &["status"]), ["killed"]);
}

fn says_if_the_command_does_not_start_again() {
    let bg = Bg::default();
    sh("ln -s $(command -v cat) cat").run().exits(0);
    bg.stdout("start --name job -- ./cat");
    std::fs::rename("cat", "away").unwrap();
    bg.run("restart job")
        .exits(2)
        .says("was stopped, and did not start again: cannot run ./cat");
    std::fs::rename("away", "cat").unwrap();
    assert_eq!(state(&bg.json("restart job")), "running");
}

fn an_adopted_job_is_left_running() {
    let (bg, process) = (Bg::default(), Judge::idle_with(|idle| idle));
    bg.stdout(&format!("adopt --name job --pid {}", process.pid()));
    bg.run("restart job").exits(2).says("it was adopted");
    assert_eq!(process.left(), [process.pid()]);
}

/// With the daemon down and no subreaper, a member that hid its marker could be missed.
fn does_not_follow_an_unknown_stop() {
    let mut bg = Bg::on(Some(Source::Procfs));
    let judge = Judge::finished(&mut bg.starter("", "exec fixture idle --ready command"));
    read_pid("command");
    end(&bg.job()["supervisor_pid"], Signal::KILL);
    bg.daemon.as_mut().unwrap().kill();
    (bg.run("restart job").exits(3))
        .says("was not started again")
        .says("unknown");
    judge.assert_empty();
    assert_eq!(bg.json("list")["jobs"].as_array().unwrap().len(), 1);
}
