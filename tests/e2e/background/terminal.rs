//! Jobs on a terminal.

use tracker_tests::*;

use super::mcp_server::{SDK_NEEDS, Server, run_sdk_script};
use super::{Bg, on_every_host, pid, python, state, words};

pub fn tests(suite: &mut Suite) {
    let python = [Need::Program("python3")];
    suite.test(a_python_repl_answers).needs(python);
    suite
        .test(a_python_repl_answers_the_sdk)
        .needs(python)
        .needs(SDK_NEEDS)
        .slow();
    suite.test(a_silent_server_is_told_to_use_one).needs(python);
    suite.test(the_log_is_plain_and_the_bytes_are_kept);
    suite.test(no_output_is_lost_at_the_end);
    suite.test(a_line_that_would_be_cut_is_refused);
    suite.test(a_command_can_open_its_terminal_again);
    on_every_host(suite, ends_with_the_job_around_it);
    suite.test(a_person_attaches_and_detaches);
    suite.test(attach_ends_with_the_job_and_restores_the_terminal);
    suite.test(attach_needs_two_terminals);
}

fn a_python_repl_answers() {
    let bg = Bg::running("--pty --wait-for >>>", &format!("exec {} -q", python()));
    let enter = |line: &str| {
        let cursor = words(
            &bg.command("write job --json")
                .arg(line)
                .run()
                .exits(0)
                .json(),
            &["cursor"],
        );
        bg.stdout(&format!(
            "wait job --for >>> --timeout 30s --after {cursor}"
        ));
    };
    enter("6 * 7");
    enter("'ab' * 3x\x7f");
    let long = format!("len('{}')", "x".repeat(450));
    enter(&long);
    assert_eq!(
        bg.stdout("output job"),
        format!(">>> 6 * 7\n42\n>>> 'ab' * 3\n'ababab'\n>>> {long}\n450\n>>> \n")
    );
    bg.stdout("write job --close");
    assert_eq!(state(&bg.ended()), "exited exit 0");
}

fn a_python_repl_answers_the_sdk() {
    run_sdk_script(&Bg::default(), "sdk-repl.mjs");
}

fn a_silent_server_is_told_to_use_one() {
    let script = format!(
        "unset PYTHONUNBUFFERED; exec {} -m http.server --bind 127.0.0.1 0",
        python()
    );
    let bg = Bg::running("--wait-for-port any", &script);
    bg.run("wait job --for Serving --timeout 0s")
        .exits(124)
        .says("--pty");
    let timed_out = Server::alone().call("wait", json!({"name": "job", "timeout_seconds": 0}));
    assert!(words(&timed_out, &["hint"]).contains("`pty`"));
    bg.stdout("restart job --pty --wait-for Serving --timeout 30s");
}

fn the_log_is_plain_and_the_bytes_are_kept() {
    let script = r"stty size; printf '\033[1mbolx\bd\033[m\n1%%\r99%%\r\033[Kdone\n' >&2";
    let bg = Bg::finished("--pty --watch-regex ^bold$", script);
    assert_eq!(bg.stdout("output job"), "24 200\nbold\ndone\n");
    assert_eq!(
        bg.stdout("output job --raw"),
        "24 200\r\n\x1b[1mbolx\x08d\x1b[m\r\n1%\r99%\r\x1b[Kdone\r\n"
    );
    assert_eq!(bg.notices(), ["turn match", "turn end"]);
    bg.run("output job --raw --after 1:0")
        .exits(2)
        .says("raw bytes");
}

fn no_output_is_lost_at_the_end() {
    let bg = Bg::default();
    let judge = Judge::finished(&mut bg.starter("--pty", "seq 30000"));
    bg.ended();
    assert_eq!(bg.stdout("output job -n 1"), "30000\n");
    assert_eq!(bg.stdout("output job --raw").lines().count(), 30000);
    judge.wait_empty();
}

fn a_line_that_would_be_cut_is_refused() {
    let bg = Bg::running("--pty", "wc -c");
    bg.run(&format!("write job {}", "x".repeat(4096)))
        .exits(2)
        .says("at most 4095 bytes");
    bg.stdout(&format!("write job {}", "x".repeat(4095)));
    bg.stdout("write job -n open --close");
    bg.ended();
    assert_eq!(bg.stdout("output job -n 1"), "open4100\n");
}

fn a_command_can_open_its_terminal_again() {
    let script = "exec </dev/null >/dev/null 2>&1; echo $$ > closed; read word </dev/tty; echo got $word >/dev/tty";
    let bg = Bg::running("--pty", script);
    read_pid("closed");
    bg.stdout("write job it");
    assert_eq!(bg.stdout("wait job --for got"), "got it\n");
}

/// Its supervisor holds a terminal's master and listens on a socket, as a shared server does.
fn ends_with_the_job_around_it(source: Option<Source>) {
    let bg = Bg::on(source);
    let script = "tracker run --linger 0s -- tracker bg start --name job --pty --wait-for up -- \
        sh -c 'setsid sleep 600 & echo up; wait'";
    Judge::finished(&mut bg.pointed(sh(script))).assert_empty();
    assert_eq!(bg.job()["status"], "killed");
}

fn a_person_attaches_and_detaches() {
    let script = r#"trap 'echo caught' INT; printf 'earlier\nsay: '
        while :; do read -r line && echo "got $line at $(stty size)"; done"#;
    let bg = Bg::running("--pty --wait-for say:", script);
    let attach = "stty rows 30 cols 90; exec tracker bg attach job";
    let mut person = Terminal::open(&["sh", "-c", attach], |command| command);
    person.expect("earlier\r\nsay: ");
    person.press("hello\r");
    person.expect("got hello at 30 90");
    person.press("\x03");
    person.expect("caught");
    bg.stdout("write job other");
    person.expect("got other");
    person.press("\x1d");
    person.expect("detached");
    assert_eq!(person.judge.wait().code(), Some(0));
    bg.stdout("write job later");
    assert_eq!(
        bg.stdout("wait job --for got.later --regex"),
        "got later at 24 200\n"
    );
    assert!(bg.stdout("output job").contains("say: hello\ngot hello"));

    let mut person = Terminal::open(&["tracker", "bg", "attach", "job"], |command| command);
    person.expect("got later");
    person.close().wait_empty();
    assert!(procfs::is_live(pid(&bg.job()["pid"])));
}

fn attach_ends_with_the_job_and_restores_the_terminal() {
    let _bg = Bg::running("--pty --wait-for up", "echo up; read _; echo bye; exit 7");
    let attach = r#"before=$(stty -g); tracker bg attach job; s=$?; [ "$before" = "$(stty -g)" ] && echo same $s"#;
    let mut person = Terminal::open(&["sh", "-c", attach], |command| command);
    person.expect("up");
    person.press("\r");
    person.expect("bye");
    person.expect("same 7");
}

fn attach_needs_two_terminals() {
    let bg = Bg::running("", "read _; tracker bg attach job");
    bg.run("attach job").exits(2).says("restart --pty");
    bg.stdout("restart job --pty");
    bg.run("attach job").exits(2).says("a person at a terminal");
    bg.stdout("write job go");
    bg.run("wait job").exits(2).says("this is inside `job`");
}
