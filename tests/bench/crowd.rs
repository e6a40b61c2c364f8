//! Thousands of idle processes in a pid namespace of their own. Peers that read every process's
//! environment run in there, so they see nobody else's.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use tracker_tests::{checkout, peers};

/// An environment of this many variables, each of about 45 bytes as on a developer's machine.
pub fn environment(variables: usize) -> impl Iterator<Item = (String, String)> {
    // First letters that differ as real names do, since the probes look at those first.
    const STEMS: [&str; 15] = [
        "XDG", "LC", "SSH", "CARGO", "RUSTUP", "COLOR", "TERM", "NVM", "PYENV", "LESS", "DBUS",
        "GIT", "HOMEBREW", "JAVA", "LS",
    ];
    let made_up = (1..variables).map(|number| {
        (
            format!("{}_SETTING_{number}", STEMS[number % STEMS.len()]),
            format!("/usr/local/share/option/{number:04}"),
        )
    });
    std::iter::once(("PATH".into(), "/usr/bin:/bin".into())).chain(made_up)
}

/// The interpreter and script that time a Python peer.
pub fn python_peer(package: &str) -> [PathBuf; 2] {
    [
        peers::pypi(&[package]).join("bin/python"),
        checkout().join("tests/bench/peers.py"),
    ]
}

pub struct Crowd {
    pub shell: Child,
    output: BufReader<ChildStdout>,
}

impl Crowd {
    pub fn new() -> Self {
        let mut unshare = Command::new("unshare");
        unshare
            .args(["--pid", "--fork", "--mount-proc", "--kill-child", "sh"])
            .env_clear()
            .envs(environment(45));
        let mut shell = unshare
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("start unshare");
        let output = BufReader::new(shell.stdout.take().expect("it is piped"));
        Self { shell, output }
    }

    /// Runs a shell command in the namespace, and returns the one line that it prints.
    pub fn ask(&mut self, command: &str) -> String {
        writeln!(
            self.shell.stdin.as_ref().expect("it is piped"),
            "{command} || echo failed"
        )
        .expect("write to the shell");
        let mut line = String::new();
        self.output
            .read_line(&mut line)
            .expect("read from the shell");
        line.trim().into()
    }

    /// Starts processes with `assignment` added to their environment. Each has run its exec on return.
    pub fn grow(&mut self, count: usize, assignment: &str) {
        let start = format!("{assignment} setsid --fork sleep 3600 </dev/null >/dev/null");
        let script = format!(
            "i=0; while [ $i -lt {count} ]; do {start}; i=$((i + 1)); done; while pgrep -x setsid >/dev/null; do :; done; echo ready"
        );
        assert_eq!(self.ask(&script), "ready");
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        // The shell is the namespace's pid 1, so the rest go with it.
        self.shell.stdin = None;
        let _ = self.shell.wait();
    }
}
