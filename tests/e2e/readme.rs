//! The README's commands, read from the file and run as they are written.
//!
//! Those that look at the whole host run as a user of the test's own, who can see and signal
//! nothing else.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;
use std::{env, fs};

use tracker_tests::*;

use crate::leaks::script;

/// The port in the README's commands. Each test puts a free one in its place.
const PORT: &str = "8000";

pub fn tests(suite: &mut Suite) {
    let needs = [Need::Checkout, Need::Bpf, Need::Program("tmux")];
    suite.test(the_quick_start_works).needs([Need::Checkout]);
    suite
        .test(the_walk_through_frees_a_port)
        .needs(needs)
        .needs([Need::Program("python3")]);
    suite.test(the_commands_of_the_table_succeed).needs(needs);
}

fn readme() -> String {
    fs::read_to_string(checkout().join("README.md")).expect("read the README")
}

/// The text of each fenced block in this language.
fn blocks<'a>(markdown: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = markdown.split("```").skip(1).step_by(2);
    let found = fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    let found = Vec::from_iter(found);
    assert!(!found.is_empty(), "the README has no {language} block");
    found
}

/// Each command of the `console` blocks, with the last line that it is shown to print, if any.
fn walk_through(markdown: &str) -> Vec<(&str, &str)> {
    let mut steps = Vec::new();
    for line in blocks(markdown, "console").into_iter().flat_map(str::lines) {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push((command, "")),
            None => steps.last_mut().expect("a command comes first").1 = line,
        }
    }
    steps
}

fn commands_in_tables(markdown: &str) -> Vec<&str> {
    let rows = markdown.lines().filter(|line| line.starts_with('|'));
    let code = rows.flat_map(|row| row.split('`').skip(1).step_by(2));
    code.filter(|code| code.starts_with("tracker ")).collect()
}

/// What two runs have in common: the text without its numbers and layout.
fn shape(text: &str) -> String {
    text.replace(|it: char| it.is_ascii_digit() || it.is_whitespace(), "")
}

fn free_port() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("find a free port");
    listener.local_addr().expect("name the port").port()
}

fn the_quick_start_works() {
    let readme = readme();
    let config = write_file("empty.toml", "");
    for line in blocks(&readme, "sh").into_iter().flat_map(str::lines) {
        let skipped = ["#", "cargo install ", "cargo xtask "];
        if line.is_empty() || skipped.iter().any(|start| line.starts_with(start)) {
            continue;
        }
        if let Some(arguments) = line.strip_prefix("cargo run --quiet -- ") {
            let mut judge = Judge::capture(&mut sh(format!("tracker {arguments}")));
            let output = judge.output().exits(0);
            judge.assert_empty();
            let printed = shape(&format!("{}{}", output.stdout, output.stderr));
            // The last line names the directory of the clone.
            for shown in blocks(&readme, "text")[0].lines().take(2) {
                assert!(printed.contains(&shape(shown)), "{shown}: {output:#?}");
            }
        } else if let Some(daemon) = line.strip_prefix("sudo ") {
            // Started as written, it would take the machine's own socket and state.
            let check = format!("{daemon} --check --config {}", config.display());
            sh(check).run().exits(0);
        } else {
            panic!("this test does not know how to run: {line}");
        }
    }
}

fn the_walk_through_frees_a_port() {
    let (daemon, tmux) = (Daemon::start(Source::Ebpf), Tmux::start());
    let (user, port, readme) = (User::nth(1), free_port(), readme());
    let as_user = format!(
        "env -u TMUX HOME={} TRACKER_SOCKET={} {}",
        user.home().display(),
        daemon.socket().display(),
        user.setpriv().join(" ")
    );
    let is_held = || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok();
    let mut was_held = false;

    for (command, last_line) in walk_through(&readme) {
        let step = write_file(&fresh(), command.replace(PORT, &port.to_string()));
        let step = step.display();
        let pane = &tmux.window(&format!(
            "{as_user} sh {step}; echo \"[status $?]\"; read _"
        ));
        if command.starts_with("tracker reap") {
            tmux.wait_shown(pane, "[y/N]");
            assert!(is_held());
            tmux.keys(pane, ["y", "Enter"]);
        }
        wait_until(&format!("`{command}` prints `{last_line}`"), || {
            shape(&tmux.screen(pane)).contains(&shape(last_line))
        });
        if command == "tracker top" {
            tmux.wait_shown(pane, "detached");
            tmux.keys(pane, ["q"]);
        }
        let screen = tmux.wait_shown(pane, "[status ");
        assert!(screen.contains("[status 0]"), "{command}:\n{screen}");
        if command.contains("http.server") {
            wait_until("the server listens", is_held);
            was_held = true;
        }
    }
    assert!(was_held && !is_held());
}

fn the_commands_of_the_table_succeed() {
    let (daemon, user, readme) = (Daemon::start(Source::Ebpf), User::nth(1), readme());
    script("make", "true");
    script("pytest", "true");
    script("npm", "exec fixture listen 0 1 listening");
    let path = format!("{}:{}", scratch("").display(), env::var("PATH").unwrap());
    let idle = Judge::idle_with(|command| command.user(user));
    let mut tmux = Command::new("tmux");
    tmux.args(["-f", "/dev/null", "new-session", "-d", "sh"]);
    let _tmux = Judge::finished(tmux.env("SHELL", "/bin/sh").user(user));
    let placeholders = [
        (PORT, free_port().to_string()),
        ("PID", idle.pid().to_string()),
        ("PATH", user.home().display().to_string()),
        ("NAME=VALUE", Mark::job().arg()),
    ];

    let commands = commands_in_tables(&readme);
    assert!(!commands.is_empty());
    // One row can start what a later one stops.
    let mut judges = Vec::new();
    for command in commands {
        let words = command.split(' ').map(|word| {
            let placeholder = placeholders.iter().find(|(name, _)| *name == word);
            placeholder.map_or(word, |(_, value)| value.as_str())
        });
        let mut shell = sh(Vec::from_iter(words).join(" "));
        let mut judge = Judge::capture(shell.user(user).daemon(&daemon).env("PATH", &path));
        let output = judge.output();
        assert!(output.status.success(), "{command}: {output:#?}");
        judges.push(judge);
    }
}
