//! Two ways to talk to `tracker mcp`: on the wire, and through the official SDK.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};

use tracker_tests::*;

use super::{Bg, each};

pub struct Server {
    pub judge: Judge,
    replies: BufReader<ChildStdout>,
    last_id: u64,
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        let mut judge = Judge::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let mut server = Self {
            replies: BufReader::new(judge.stdout.take().unwrap()),
            judge,
            last_id: 0,
        };
        let client = json!({"name": "test", "version": "1"});
        server.request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        );
        server.reply();
        server.send(json!({"method": "notifications/initialized"}));
        server
    }

    pub fn alone() -> Self {
        Self::start(&mut tracker(["mcp"]))
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.judge.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    pub fn request(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.send(json!({"id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    /// The result of the last request.
    pub fn reply(&mut self) -> Value {
        let mut messages = (&mut self.replies)
            .lines()
            .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        messages
            .find(|message| message["id"] == self.last_id)
            .unwrap()["result"]
            .take()
    }

    /// Whether the call failed, and its texts.
    pub fn texts(&mut self, tool: &str, arguments: Value) -> (bool, Vec<String>) {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        let result = self.reply();
        (
            result["isError"] == true,
            each(&result["content"], &["text"]),
        )
    }

    /// The result, with any notices that rode along as its member `notices`.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let (failed, texts) = self.texts(tool, arguments);
        assert!(!failed, "{texts:?}");
        let members = |text: &String| serde_json::from_str::<serde_json::Map<_, _>>(text).unwrap();
        Value::Object(texts.iter().flat_map(members).collect())
    }

    /// Asserts that the call fails with an error that holds `cause`, and returns the error.
    #[track_caller]
    pub fn refuses(&mut self, tool: &str, arguments: Value, cause: &str) -> String {
        let (failed, mut texts) = self.texts(tool, arguments);
        assert!(failed && texts[0].contains(cause), "{texts:?}");
        texts.swap_remove(0)
    }
}

pub const SDK_NEEDS: [Need; 3] = [Need::Checkout, Need::Program("node"), Need::Program("npm")];

/// Runs a script of this folder, which uses the official SDK, until it and its jobs are gone.
#[track_caller]
pub fn run_sdk_script(bg: &Bg, script: &str) {
    let peers = peers::npm(&["@modelcontextprotocol/sdk@1.32.3", "vite@6.3.5"]);
    let script = checkout().join("tests/e2e/background").join(script);
    let judge = Judge::spawn(bg.pointed(Command::new("node")).arg(script).arg(peers));
    assert_eq!(judge.wait().code(), Some(0));
    judge.wait_empty();
}
