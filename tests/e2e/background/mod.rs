//! Supervised background jobs, from the command line and over MCP.

mod adopt;
mod bad_input;
mod life;
mod mcp;
mod mcp_server;
mod notices;
mod output;
mod ports;
mod projects;
mod restart;
mod sessions;
mod signal;
mod terminal;
mod variables;

use std::net::TcpListener;
use std::process::Command;

use tracker_tests::{
    Bystander, CommandExt, Daemon, Finished, Signal, Source, Suite, Value, procfs, sh, tracker,
    wait_for, wait_until,
};

pub fn tests(suite: &mut Suite) {
    adopt::tests(suite);
    bad_input::tests(suite);
    life::tests(suite);
    mcp::tests(suite);
    notices::tests(suite);
    output::tests(suite);
    ports::tests(suite);
    projects::tests(suite);
    restart::tests(suite);
    sessions::tests(suite);
    signal::tests(suite);
    terminal::tests(suite);
    variables::tests(suite);
}

/// Adds a test three times: with no daemon, and with one on each source.
fn on_every_host(suite: &mut Suite, test: impl Fn(Option<Source>) + Copy + Send + 'static) {
    suite.row(test, "alone", None);
    for source in Source::ALL {
        suite
            .row(test, source.name(), Some(source))
            .needs(source.needs().to_vec());
    }
}

/// `tracker bg`, alone or with a daemon. Most tests have one job, named `job`.
#[derive(Default)]
struct Bg {
    daemon: Option<Daemon>,
}

impl Bg {
    fn on(source: Option<Source>) -> Self {
        Self {
            daemon: source.map(Daemon::start),
        }
    }

    /// Alone, with `script` started.
    #[track_caller]
    fn running(flags: &str, script: &str) -> Self {
        let bg = Self::default();
        bg.start(flags, script);
        bg
    }

    /// Alone, with `script` run to its end.
    #[track_caller]
    fn finished(flags: &str, script: &str) -> Self {
        let bg = Self::running(flags, script);
        bg.ended();
        bg
    }

    fn pointed(&self, mut command: Command) -> Command {
        if let Some(daemon) = &self.daemon {
            command.daemon(daemon);
        }
        command
    }

    fn command(&self, words: &str) -> Command {
        self.pointed(tracker(["bg"].into_iter().chain(words.split_whitespace())))
    }

    fn run(&self, words: &str) -> Finished {
        self.command(words).run()
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        self.run(&format!("--json {words}")).exits(0).json()
    }

    #[track_caller]
    fn stdout(&self, words: &str) -> String {
        self.run(words).exits(0).stdout
    }

    fn starter(&self, flags: &str, script: &str) -> Command {
        let mut command = self.command(&format!("start --json --name job {flags} -- sh -c"));
        command.arg(script);
        command
    }

    #[track_caller]
    fn start(&self, flags: &str, script: &str) -> Value {
        self.starter(flags, script).run().exits(0).json()
    }

    #[track_caller]
    fn job(&self) -> Value {
        let jobs = self.json("list")["jobs"].take();
        let mut jobs = jobs.as_array().expect("a list").iter();
        jobs.rfind(|job| job["name"] == "job")
            .expect("the job is listed")
            .clone()
    }

    #[track_caller]
    fn ended(&self) -> Value {
        let mut awaited = self.run("wait job --json").json();
        assert_eq!(awaited["outcome"], "ended");
        awaited["job"].take()
    }

    /// Takes the waiting notices, each as `attention kind`.
    #[track_caller]
    fn notices(&self) -> Vec<String> {
        each(&self.json("notices")["notices"], &["attention", "kind"])
    }
}

/// The interpreter itself, since `python3` can be a version manager's slow script.
fn python() -> String {
    let found = sh("python3 -c 'import sys; print(sys.executable)'").run();
    found.exits(0).stdout.trim().into()
}

/// A free one, below the range from which the kernel gives other tests their ports.
fn fixed_port() -> u16 {
    let first = 10_000 + (std::process::id() % 20_000) as u16;
    let is_free = |&port: &u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
    (first..32_000).find(is_free).expect("a free port")
}

/// The members of `object` that are set, joined by spaces.
fn words(object: &Value, members: &[&str]) -> String {
    let set = members
        .iter()
        .map(|&member| &object[member])
        .filter(|value| !value.is_null());
    Vec::from_iter(set.map(|value| value.as_str().map_or(value.to_string(), String::from)))
        .join(" ")
}

#[track_caller]
fn each(list: &Value, members: &[&str]) -> Vec<String> {
    list.as_array()
        .expect("a list")
        .iter()
        .map(|object| words(object, members))
        .collect()
}

fn state(job: &Value) -> String {
    words(job, &["status", "reason", "exit_code", "signal"])
}

#[track_caller]
fn pid(value: &Value) -> u32 {
    value.as_u64().expect("a pid") as u32
}

/// Signals a process of this test's job, and waits until it is gone.
#[track_caller]
fn end(process: &Value, signal: Signal) {
    procfs::signal_own(pid(process), signal);
    wait_until("the process is gone", || !procfs::is_live(pid(process)));
}

/// Kills a job's supervisor and then its command, and gives the command's pid to another process.
fn replace_unseen(job: &Value) -> Bystander {
    let born = procfs::stat(pid(&job["pid"])).unwrap().start_ticks;
    end(&job["supervisor_pid"], Signal::KILL);
    end(&job["pid"], Signal::KILL);
    wait_for("another process has the pid", || {
        Bystander::at(pid(&job["pid"]))
            .filter(|new| procfs::stat(new.pid()).unwrap().start_ticks > born)
    })
}
