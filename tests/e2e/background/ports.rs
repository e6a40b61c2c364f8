//! Waiting for a port, and what a failed wait shows.

use std::net::{TcpListener, TcpStream};

use tracker_tests::*;

use super::{Bg, each, fixed_port, on_every_host, python};

pub fn tests(suite: &mut Suite) {
    on_every_host(suite, any_member_counts);
    suite.test(another_processes_port_does_not_count);
    suite
        .test(a_udp_port_counts_only_by_its_number)
        .needs([Need::Program("python3")]);
    suite.test(a_line_and_a_port_are_both_awaited);
    suite.test(a_failed_wait_shows_the_end_of_the_log);
}

fn any_member_counts(source: Option<Source>) {
    let bg = Bg::on(source);
    // It has neither the marker nor a parent.
    let script = "(env -i $(command -v fixture) idle --listen s.tcp &); exec sleep 600";
    let awaited = bg.start("--wait-for-port any --timeout 30s", script);
    let port = awaited["port"].as_u64().unwrap() as u16;
    TcpStream::connect(("127.0.0.1", port)).unwrap();
    assert_eq!(
        bg.stdout(&format!("wait job --for-port {port}")),
        format!("job listens on port {port}\n")
    );
    let wrong = bg
        .run("wait job --for-port 1 --timeout 0s")
        .exits(124)
        .stdout;
    assert!(
        wrong.ends_with(&format!("and listens on {port}\n")),
        "{wrong}"
    );
}

fn another_processes_port_does_not_count() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let bg = Bg::running("", "cat");
    let wait = format!("wait job --for-port {}", taken.local_addr().unwrap().port());
    bg.run(&format!("{wait} --timeout 0s")).exits(124);
    bg.stdout("write job --close");
    bg.run(&wait).exits(1);
}

fn a_udp_port_counts_only_by_its_number() {
    let (bg, port) = (Bg::default(), fixed_port());
    let code = format!(
        "import socket as s; u = s.socket(type=s.SOCK_DGRAM); u.bind(('127.0.0.1', {port})); input()"
    );
    bg.start(
        &format!("--wait-for-port {port}"),
        &format!("{} -c \"{code}\"", python()),
    );
    bg.run("wait job --for-port any --timeout 0s").exits(124);
}

fn a_line_and_a_port_are_both_awaited() {
    let bg = Bg::running("--wait-for-port any", "fixture idle --listen s.tcp & cat");
    bg.run("wait job --for ready --for-port any --timeout 0s")
        .exits(124);
    bg.stdout("write job ready");
    assert_eq!(bg.stdout("wait job --for ready --for-port any"), "ready\n");
    bg.run("wait job --for ready --for-port 1 --timeout 0s")
        .exits(124);
}

fn a_failed_wait_shows_the_end_of_the_log() {
    let bg = Bg::running(
        "--wait-for cause",
        r"seq 100; printf '\033[31mthe cause\n'; read _; exit 4",
    );
    let fails = |words, status| {
        let failed = bg
            .run(words)
            .exits(status)
            .says("  82\n")
            .says("  the cause\n");
        assert!(!failed.stderr.contains("81") && !failed.stderr.contains("--pty"));
        assert_eq!(failed.stdout.lines().count(), 1);
    };
    fails("wait job --for ready --timeout 0s", 124);
    bg.stdout("write job go");
    fails("wait job", 4);
    fails("wait job --for ready", 1);
    fails("wait job --for-port any", 1);
    assert_eq!(
        each(&bg.run("wait job --json").json()["lines"], &["text"])[19],
        "the cause"
    );
    bg.start("", "echo fine");
    assert_eq!(bg.run("wait job").exits(0).stderr, "");
}
