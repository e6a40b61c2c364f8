//! A private tmux server, which is also a real terminal to look at.

use std::process::Command;

use crate::{CommandExt, Judge, wait_for, wait_until};

/// The test's default server, with one session named `test` and windows of 80x24.
pub struct Tmux {
    _server: Judge,
}

impl Tmux {
    pub fn start() -> Self {
        let session = [
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-s",
            "test",
            "-x",
            "80",
            "-y",
            "24",
            "sh",
        ];
        Self {
            _server: Judge::finished(Command::new("tmux").args(session).env("SHELL", "/bin/sh")),
        }
    }

    #[track_caller]
    pub fn run<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> String {
        let output = Command::new("tmux")
            .arg("-u")
            .args(args)
            .run()
            .exits(0)
            .stdout;
        output.trim_end().to_owned()
    }

    /// Runs a shell command in a new window, and returns the id of its pane once it has drawn.
    pub fn window(&self, command: &str) -> String {
        let pane = self.run(["new-window", "-P", "-F", "#{pane_id}", command]);
        wait_until("the pane draws", || !self.screen(&pane).is_empty());
        pane
    }

    pub fn pane_pid(&self, pane: &str) -> u32 {
        self.run(["display-message", "-p", "-t", pane, "#{pane_pid}"])
            .parse()
            .expect("a pid")
    }

    pub fn keys<'a>(&self, pane: &'a str, keys: impl IntoIterator<Item = &'a str>) {
        self.run(["send-keys", "-t", pane].into_iter().chain(keys));
    }

    pub fn screen(&self, pane: &str) -> String {
        self.run(["capture-pane", "-p", "-t", pane])
    }

    /// Waits until the pane shows `text`, and returns the whole screen.
    #[track_caller]
    pub fn wait_shown(&self, pane: &str, text: &str) -> String {
        wait_for(&format!("the pane shows {text:?}"), || {
            Some(self.screen(pane)).filter(|screen| screen.contains(text))
        })
    }
}
