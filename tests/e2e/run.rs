//! `tracker run` is transparent to its command. `escapes` shows that it stops what is left.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use tracker_tests::*;

use crate::mode::Mode;

pub fn tests(suite: &mut Suite) {
    Mode::each(suite, exit_statuses, &[]);
    Mode::each(suite, passes_on_streams_arguments_and_environment, &[]);
    Mode::each(
        suite,
        leaves_descriptors_and_signal_dispositions_as_they_were,
        &[],
    );
    Mode::each(suite, forwards_signals, &[]);
    Mode::each(suite, a_leftover_that_holds_the_pipe_cannot_hang_it, &[]);
    Mode::each(suite, a_kept_launcher_still_cleans_up, &[]);
    Mode::each(suite, nests, &[]);
    Mode::each(suite, collects_orphans_while_the_command_runs, &[]);
    Mode::each(suite, sets_the_marker_that_it_is_given, &[]);
    Mode::each(suite, on_a_terminal, &[Need::Program("bash")]);
    suite.per_source(cleans_up_when_the_daemon_dies);
    suite.test(its_own_failures_exit_125);
}

/// Starts an idle leftover, and waits until its pid is in the file `leftover`.
pub const LEAK: &str = "fixture idle --ready leftover & until [ -s leftover ]; do sleep 0.01; done";

fn exit_statuses(mode: Mode) {
    let host = mode.set_up();
    for (script, code) in [
        ("exit 0", 0),
        ("exit 3", 3),
        ("exit 255", 255),
        ("kill -TERM $$", 143),
        ("kill -KILL $$", 137),
    ] {
        host.run(&[], script).run().exits(code);
    }
    host.run(&[], &format!("{LEAK}; exit 4")).run().exits(4);
    write_file("plain", "not executable");
    for (program, code) in [("./plain", 126), ("/", 126), ("./no-such-program", 127)] {
        host.tracker(&["run", "--", program])
            .run()
            .exits(code)
            .says(program);
    }
}

fn passes_on_streams_arguments_and_environment(mode: Mode) {
    let host = mode.set_up();
    let script = r#"cat; printf '[%s]' "$@" "$PLAIN" "$PWD"; echo error >&2"#;
    let mut run = host.run(&[], script);
    run.args(["sh", "", "a b", "--grace", "--"])
        .env("PLAIN", "value")
        .stdin(Stdio::piped());
    let mut judge = Judge::capture(&mut run);
    judge.stdin.take().unwrap().write_all(b"in\0put").unwrap();
    let output = judge.output().exits(0);
    let here = std::env::current_dir().unwrap();
    assert_eq!(
        output.stdout,
        format!("in\0put[][a b][--grace][--][value][{}]", here.display())
    );
    assert_eq!(output.stderr.trim_end(), "error");
}

fn leaves_descriptors_and_signal_dispositions_as_they_were(mode: Mode) {
    // The C library keeps signals 32 and 33 for itself.
    let normal = |line: &str| match line.split_once('\t') {
        Some((key, mask)) => format!(
            "{key} {:x}",
            u64::from_str_radix(mask, 16).unwrap() & !(3 << 31)
        ),
        None => line.into(),
    };
    let host = mode.set_up();
    for set_up in [":", "trap '' HUP INT PIPE; exec 7< /dev/null; umask 027"] {
        for probe in [
            "grep -E '^(Sig[BI]|Umask)' /proc/self/status",
            "ls /proc/self/fd",
        ] {
            let through = |launcher| {
                let output = host
                    .enter(&mut sh(format!("{set_up}; exec {launcher} {probe}")))
                    .run();
                output
                    .exits(0)
                    .stdout
                    .lines()
                    .map(normal)
                    .collect::<Vec<_>>()
            };
            assert_eq!(through("tracker run --"), through(""), "after {set_up}");
        }
    }
}

fn forwards_signals(mode: Mode) {
    let host = mode.set_up();
    for signal in [
        Signal::HUP,
        Signal::INT,
        Signal::QUIT,
        Signal::TERM,
        Signal::USR1,
        Signal::USR2,
    ] {
        let ready = fresh();
        let script = format!(
            "trap 'exit 42' {}; fixture idle --ready {ready} & wait",
            signal.as_raw()
        );
        let judge = Judge::capture(&mut host.run(&[], &script));
        read_pid(ready);
        judge.signal(judge.pid(), signal);
        assert_eq!(judge.wait().code(), Some(42), "{signal:?}");
        judge.assert_empty();
    }
}

fn a_leftover_that_holds_the_pipe_cannot_hang_it(mode: Mode) {
    let host = mode.set_up();
    let output = Judge::capture(&mut host.run(&[], &format!("{LEAK}; echo done"))).output();
    let output = output
        .exits(0)
        .says(&read_pid("leftover").to_string())
        .says("TRACKER_KEEP=1");
    // The summary, and a line for the leftover.
    assert_eq!(
        (&*output.stdout, host.diagnostics(&output).len()),
        ("done\n", 2),
        "{output:#?}"
    );

    let kept = Judge::capture(&mut host.run(&[], "TRACKER_KEEP=1 sh -c 'fixture idle &'"));
    assert_eq!(kept.wait().code(), Some(0));
    assert!(!kept.is_empty());
}

fn a_kept_launcher_still_cleans_up(mode: Mode) {
    let host = mode.set_up();
    let script = format!("{LEAK}; echo [$TRACKER_KEEP$COMMONLY_KEEP_PROCESS]");
    let mut run = host.run(&[], &script);
    let mut judge = Judge::capture(
        run.env("TRACKER_KEEP", "1")
            .env("COMMONLY_KEEP_PROCESS", "1"),
    );
    assert_eq!(judge.output().exits(0).stdout, "[]\n");
    judge.assert_empty();
}

fn nests(mode: Mode) {
    let host = mode.set_up();
    let script = format!(
        "fixture idle --ready outer & tracker run -- sh -c '{LEAK}'
         until [ -s outer ]; do sleep 0.01; done
         kill -0 $(cat outer) && ! grep -qs sleeping /proc/$(cat leftover)/status"
    );
    let mut judge = Judge::capture(&mut host.run(&[], &script));
    judge.output().exits(0);
    judge.assert_empty();
}

fn collects_orphans_while_the_command_runs(mode: Mode) {
    let host = mode.set_up();
    let judge = Judge::spawn(&mut host.run(&[], "(fixture idle --ready orphan &); exec sleep 600"));
    let orphan = read_pid("orphan");
    wait_until("run has adopted it", || {
        procfs::stat(orphan).unwrap().ppid == judge.pid()
    });
    judge.signal(orphan, Signal::KILL);
    wait_until("the zombie is collected", || procfs::stat(orphan).is_none());
    assert!(procfs::is_live(judge.pid()));
}

fn sets_the_marker_that_it_is_given(mode: Mode) {
    let host = mode.set_up();
    let value = || {
        host.run(&[], "printf %s $TRACKER_JOB")
            .run()
            .exits(0)
            .stdout
    };
    assert_ne!(value(), value());
    for name in ["COMMONLY_TURN_ID", &Mark::private().name] {
        let script = format!("[ -n \"${name}\" ] && {{ {LEAK}; }}");
        let judge = Judge::capture(&mut host.run(&["--marker", name], &script));
        assert_eq!(judge.wait().code(), Some(0));
        judge.assert_empty();
        fs::remove_file("leftover").unwrap();
    }
}

fn on_a_terminal(mode: Mode) {
    const SCRIPT: &str = r#"
        trap 'echo interrupted' INT
        [ -t 0 ] && [ -t 1 ] && [ -t 2 ] && : < /dev/tty && echo "terminal $$."
        while read -r line; [ "$line" != quit ]; do echo "read <$line>"; done
        exit 9"#;
    let host = mode.set_up();
    write_file("script", SCRIPT);
    let mut terminal = Terminal::open(&["bash", "--norc", "-i"], |bash| {
        host.enter(bash).env("PS1", "prompt> ")
    });
    terminal.expect("prompt> ");
    terminal.press("tracker run -- sh script\n");
    terminal.expect("terminal ");
    let command: u32 = terminal.expect(".").parse().unwrap();

    // Ctrl-C reaches the command once: from the terminal, and not again from `run`.
    terminal.press("\x03");
    terminal.expect("interrupted");
    terminal.press("one\n");
    assert!(!terminal.expect("read <one>").contains("interrupted"));

    terminal.press("\x1a");
    terminal.expect("Stopped");
    wait_until("the command is stopped", || procfs::is_stopped(command));
    terminal.press("fg\n");
    wait_until("the command runs again", || !procfs::is_stopped(command));
    terminal.press("two\n");
    terminal.expect("read <two>");
    terminal.press("quit\n");
    terminal.expect("prompt> ");
    terminal.press("echo status $?\n");
    terminal.expect("status 9");

    // A command that stops itself, as editors do, gives the prompt back too.
    terminal.press("tracker run -- sh -c 'kill -STOP $$; echo resumed $((1 + 1))'\n");
    terminal.expect("Stopped");
    terminal.press("fg\n");
    terminal.expect("resumed 2");
    terminal.expect("prompt> ");

    terminal.press("tracker run -- sh -c 'setsid fixture idle --ready leftover & exec fixture idle --ready foreground'\n");
    read_pid("foreground");
    let leftover = read_pid("leftover");
    terminal.press("\x03");
    terminal.expect("prompt> ");
    assert!(!procfs::is_live(leftover));
    terminal.press("echo status $?\n");
    terminal.expect("status 130");
}

fn cleans_up_when_the_daemon_dies(source: Source) {
    let mut host = Mode::Daemon(source).set_up();
    let mut run = host.run(&[], &format!("{LEAK}; read -r _; exit 5"));
    let mut judge = Judge::capture(run.stdin(Stdio::piped()));
    read_pid("leftover");
    host.daemon.as_mut().unwrap().kill();
    judge.stdin = None;
    judge.output().exits(5);
    judge.assert_empty();
}

fn its_own_failures_exit_125() {
    let touch = ["--", "touch", "ran"];
    tracker(["run", "--socket", "absent.sock"])
        .args(touch)
        .run()
        .exits(125)
        .says("absent.sock");
    tracker(["run", "--grace", "soon"])
        .args(touch)
        .run()
        .exits(125)
        .says("--grace");
    tracker(["run", "--marker", "ASSISTANT", "--socket", "absent.sock"])
        .args(touch)
        .run()
        .exits(125)
        .says("no variable sets it");
    assert!(!scratch("ran").exists());
}
