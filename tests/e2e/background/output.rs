//! Reading output, waiting for it, and writing input.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use tracker_tests::*;

use super::{Bg, each, state};

pub fn tests(suite: &mut Suite) {
    suite.test(keeps_the_streams_apart_and_in_order);
    suite.test(replies_are_bounded_and_filtered);
    suite.test(rotates_at_64_mib_and_keeps_the_newest);
    suite.test(follow_streams_until_the_job_ends);
    suite.test(follow_ends_when_its_reader_does);
    suite.test(wait_ends_on_a_match_an_exit_or_a_timeout);
    suite.test(a_cursor_skips_what_was_seen);
    suite.test(a_cursor_never_splits_a_line_of_the_other_stream);
    suite.test(write_sends_text_and_can_close);
    suite.test(runs_in_its_directory_and_hides_secrets);
}

fn keeps_the_streams_apart_and_in_order() {
    let bg = Bg::running(
        "",
        r#"while read -r fd text; do printf "\033[1m$text\033[0m\n" >&$fd; done"#,
    );
    for (fd, text) in [(1, "one"), (2, "two"), (1, "three")] {
        bg.command("write job")
            .arg(format!("{fd} {text}"))
            .run()
            .exits(0);
        bg.stdout(&format!("wait job --for {text}"));
    }
    assert_eq!(bg.stdout("output job"), "one\ntwo\nthree\n");
    assert_eq!(bg.stdout("output job --stream stdout"), "one\nthree\n");
    assert_eq!(
        bg.stdout("output job --stream stderr --raw"),
        "\x1b[1mtwo\x1b[0m\n"
    );
    let lines = each(&bg.json("output job -n 2")["lines"], &["stream", "text"]);
    assert_eq!(lines, ["stderr two", "stdout three"]);
}

fn replies_are_bounded_and_filtered() {
    let bg = Bg::finished(
        "",
        "seq 5000; yes 日本語日本語日本語日本語日本語 | head -n 3000 >&2",
    );
    for (flags, expected) in [
        ("", Vec::from_iter(4901..=5000)),
        ("-n 3", vec![4998, 4999, 5000]),
        ("-n 9999", Vec::from_iter(3001..=5000)),
        (
            "--filter 111",
            vec![
                111, 1110, 1111, 1112, 1113, 1114, 1115, 1116, 1117, 1118, 1119, 2111, 3111, 4111,
            ],
        ),
        ("--filter ^7.?$ --regex -n 2", vec![78, 79]),
        ("--filter ^7", vec![]),
    ] {
        let output = bg.stdout(&format!("output job --stream stdout {flags}"));
        assert_eq!(
            Vec::from_iter(output.lines().map(|line| line.parse::<u32>().unwrap())),
            expected,
            "{flags}"
        );
    }
    let wide = bg
        .run("output job --stream stderr -n 2000")
        .exits(0)
        .says("left out")
        .stdout;
    let line = "日本語".repeat(5) + "\n";
    assert_eq!(wide, line.repeat((50 << 10) / line.len()));
}

fn rotates_at_64_mib_and_keeps_the_newest() {
    // Lines of 1,000 bytes put the 32 MiB mark inside a character.
    let script = format!(
        "echo early >&2; yes {} | head -n 70000; echo newest",
        "日".repeat(333)
    );
    let bg = Bg::finished("", &script);
    let kept = bg
        .run("output job --raw --stream stdout")
        .exits(0)
        .says("rotated away")
        .stdout;
    assert!((32 << 20..64 << 20).contains(&kept.len()) && kept.ends_with("日\nnewest\n"));
    let on_disk = sh("du -sm .local | cut -f1").run().stdout;
    assert!(on_disk.trim().parse::<u32>().unwrap() <= 64);
    assert_eq!(bg.stdout("output job --stream stderr"), "early\n");
    assert!(kept.starts_with('日'));
}

fn follow_streams_until_the_job_ends() {
    let bg = Bg::running("--wait-for half", "echo old; printf half; cat; printf end");
    let mut follower = Judge::spawn(bg.command("output job --follow").stdout(Stdio::piped()));
    let mut lines = BufReader::new(follower.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "old");
    bg.stdout("write job way");
    assert_eq!(lines.next().unwrap(), "halfway");
    bg.stdout("write job --close");
    assert_eq!(Vec::from_iter(lines), ["end"]);
    assert_eq!(follower.wait().code(), Some(0));
}

fn follow_ends_when_its_reader_does() {
    Bg::running("--watch one", "echo one; cat");
    for command in ["output job", "notices"] {
        let finished = Judge::capture(&mut sh(format!(
            "tracker bg {command} --follow | head -n 1"
        )))
        .output();
        assert!(
            finished.stdout.ends_with("one\n") && finished.stderr.is_empty(),
            "{finished:?}"
        );
    }
}

fn wait_ends_on_a_match_an_exit_or_a_timeout() {
    let bg = Bg::running(
        "",
        r"printf 'ready on \033[1m80\033[0m\nName: '; read _; exit 4",
    );
    assert_eq!(
        bg.stdout(r"wait job --for on.\d+$ --regex"),
        "ready on 80\n"
    );
    assert_eq!(bg.stdout("wait job --for Name:"), "Name:\n");
    bg.run("wait job --timeout 10ms").exits(124);
    bg.run("wait job --for ready --stream stderr --timeout 10ms")
        .exits(124);
    assert_eq!(state(&bg.job()), "running");
    bg.stdout("write job me");
    assert!(
        bg.run("wait job --for never")
            .exits(1)
            .stdout
            .contains("exited with code 4")
    );
}

fn a_cursor_skips_what_was_seen() {
    let bg = Bg::running("", r"printf 'built 1\nbuilt 2\n'; cat");
    let after = |reply: &Value| format!("--after {}", reply["cursor"].as_str().unwrap());
    let first = bg.json("wait job --for built");
    assert_eq!(
        bg.stdout(&format!("wait job --for built {}", after(&first))),
        "built 2\n"
    );
    let written = bg.json("write job built-3");
    assert_eq!(
        bg.stdout(&format!("wait job --for built {}", after(&written))),
        "built-3\n"
    );
    assert_eq!(
        bg.stdout(&format!("output job {}", after(&first))),
        "built 2\nbuilt-3\n"
    );
}

fn a_cursor_never_splits_a_line_of_the_other_stream() {
    let script = "printf 'server ' >&2; read go; echo built; read go; echo ready >&2";
    let bg = Bg::running("--wait-for server", script);
    bg.stdout("write job go");
    let built = bg.json("wait job --for built");
    bg.stdout("write job go");
    let cursor = built["cursor"].as_str().unwrap();
    assert_eq!(
        bg.stdout(&format!("wait job --for ready --after {cursor}")),
        "server ready\n"
    );
}

fn write_sends_text_and_can_close() {
    let bg = Bg::running("", "wc -c");
    bg.stdout("write job four");
    bg.stdout("write job -n two");
    sh("head -c 3000000 /dev/zero | tracker bg write job --close")
        .run()
        .exits(0);
    assert_eq!(state(&bg.ended()), "exited exit 0");
    assert_eq!(bg.stdout("output job"), "3000008\n");
}

fn runs_in_its_directory_and_hides_secrets() {
    let bg = Bg::finished("--dir /usr", "pwd; echo $TRACKER_JOB # --password=hunter2");
    let job = bg.job();
    assert_eq!(
        bg.stdout("output job"),
        format!("/usr\n{}\n", job["mark"].as_str().unwrap())
    );
    assert!(
        job["command"]
            .as_str()
            .is_some_and(|command| command.contains("pwd") && !command.contains("hunter2"))
    );
}
