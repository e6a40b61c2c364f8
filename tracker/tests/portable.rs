//! End-to-end tests that ask nothing of Linux, and so are the ones that run on macOS.
//!
//! macOS hides the environment of its own programs, so the jobs' processes are copies of this one.
//! Each tells over a socket that it runs, and ends when the test's end of that socket closes.

use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use libtest_mimic::{Arguments, Trial};
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(60);
const MARKER: &str = "TRACKER_JOB";

type Test = (&'static str, fn(&Host));

const TESTS: [Test; 11] = [
    ("lists_checks_and_reaps", lists_checks_and_reaps),
    ("kills_what_ignores_term", kills_what_ignores_term),
    ("leaves_kept_and_look_alikes", leaves_kept_and_look_alikes),
    ("finds_a_child_by_its_parent", finds_a_child_by_its_parent),
    ("spares_its_pipes_reader", spares_its_pipes_reader),
    ("reaps_when_a_process_exits", reaps_when_a_process_exits),
    ("run_stops_a_leftover", run_stops_a_leftover),
    ("run_forwards_a_signal", run_forwards_a_signal),
    ("run_times_out", run_times_out),
    (
        "strict_fails_on_a_system_program",
        strict_fails_on_a_system_program,
    ),
    ("frees_a_port", frees_a_port),
];

fn main() -> ExitCode {
    let words: Vec<String> = env::args().collect();
    if let [_, flag, socket, role, ..] = &words[..]
        && flag == "--member"
    {
        return member(socket, role);
    }
    let modes = [("alone", false), ("daemon", true)];
    let trials = TESTS.into_iter().flat_map(|(name, test)| {
        modes.map(|(mode, with_daemon)| {
            Trial::test(format!("{name}::{mode}"), move || {
                test(&Host::new(with_daemon));
                Ok(())
            })
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

#[allow(clippy::zombie_processes)]
fn member(socket: &str, role: &str) -> ExitCode {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--member", socket, "idle"]);
    match role {
        "leak" => {
            // It leaves at the end of its input, so that its child has reported by then.
            child.spawn().unwrap();
            let _ = std::io::stdin().read(&mut [0]);
            return ExitCode::from(7);
        }
        "parent" => drop(child.env_clear().spawn().unwrap()),
        "stubborn" => drop(signal_hook::flag::register(libc::SIGTERM, Default::default()).unwrap()),
        _ => {}
    }
    let port = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut test = UnixStream::connect(socket).unwrap();
    let (pid, number) = (std::process::id(), port.local_addr().unwrap().port());
    writeln!(test, "[{pid}, {number}]").unwrap();
    let _ = test.read(&mut [0]);
    ExitCode::SUCCESS
}

fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting: {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A child that does not outlive its test.
struct Started(Child);

impl Started {
    fn by(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A running process of ours.
struct Member {
    pid: u32,
    port: u16,
    link: UnixStream,
}

impl Member {
    /// Whether its files are still open.
    fn lives(&self) -> bool {
        (&self.link)
            .read(&mut [0])
            .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

/// One test's directory, job and perhaps daemon.
struct Host {
    daemon: Option<Started>,
    value: String,
    members: UnixListener,
    dir: tempfile::TempDir,
}

impl Host {
    fn new(with_daemon: bool) -> Self {
        // TMPDIR on macOS is nearly too long for a socket's path.
        let dir = tempfile::tempdir_in("/tmp").unwrap();
        let members = UnixListener::bind(dir.path().join("members")).unwrap();
        members.set_nonblocking(true).unwrap();
        let value = format!("{:x}", RandomState::new().hash_one(dir.path()));
        let mut host = Self {
            daemon: None,
            value,
            members,
            dir,
        };
        if with_daemon {
            let mut daemon =
                host.tracker("daemon --source procfs --log-level warn --config /dev/null");
            daemon.arg("--socket").arg(host.path("daemon"));
            host.daemon = Some(Started::by(
                daemon.arg("--state-dir").arg(host.path("state")),
            ));
            wait_for("the daemon", || {
                UnixStream::connect(host.path("daemon")).ok()
            });
        }
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// `JOB` among the words stands for the option that names this test's job.
    fn tracker(&self, words: &str) -> Command {
        let words = words.replace("JOB", &format!("--marker {MARKER}={}", self.value));
        let socket = self
            .daemon
            .as_ref()
            .map_or("none".into(), |_| self.path("daemon"));
        let mut command = Command::new(env!("CARGO_BIN_EXE_tracker"));
        command.args(words.split(' ')).env_clear();
        command
            .env("TRACKER_SOCKET", socket)
            .env("HOME", self.dir.path());
        command
    }

    #[track_caller]
    fn answer(&self, words: &str, status: i32) -> Value {
        let output = self.tracker(words).arg("--json").output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    fn member(&self, role: &str) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command.arg("--member").arg(self.path("members")).arg(role);
        command.env_clear().env(MARKER, &self.value);
        command
    }

    fn next_member(&self) -> Member {
        let (link, _) = wait_for("a member", || self.members.accept().ok());
        let mut line = String::new();
        link.set_nonblocking(false).unwrap();
        BufReader::new(&link).read_line(&mut line).unwrap();
        link.set_nonblocking(true).unwrap();
        let (pid, port) = serde_json::from_str(&line).unwrap();
        Member { pid, port, link }
    }

    fn start(&self, command: &mut Command) -> (Started, Member) {
        (Started::by(command), self.next_member())
    }
}

fn lists_checks_and_reaps(host: &Host) {
    let before = SystemTime::now();
    let (mut child, member) = host.start(&mut host.member("idle"));
    let (after, list) = (SystemTime::now(), host.answer("ps JOB", 0));
    let [process] = &list["processes"].as_array().unwrap()[..] else {
        panic!("{list}");
    };
    assert_eq!(list["basis"], "scan");
    assert_eq!(process["pid"], member.pid);
    assert_eq!(process["ppid"], std::process::id());
    assert_eq!(process["uid"], rustix::process::getuid().as_raw());
    assert!(
        process["command"]
            .as_str()
            .unwrap()
            .ends_with("members idle")
    );
    let started = humantime::parse_rfc3339(process["started"].as_str().unwrap()).unwrap();
    let slack = Duration::from_millis(600);
    assert!((before - slack..after + slack).contains(&started), "{list}");

    let survivors = json!([{"pid": member.pid, "reason": "running"}]);
    assert_eq!(host.answer("check JOB", 1)["survivors"], survivors);
    assert!(member.lives());
    assert_eq!(
        host.answer("reap JOB", 0)["terminated"],
        json!([member.pid])
    );
    assert!(!member.lives());
    // It is a zombie until the next line.
    assert_eq!(host.answer("check JOB", 0)["outcome"], "clean");
    assert_eq!(child.0.wait().unwrap().signal(), Some(libc::SIGTERM));
}

fn kills_what_ignores_term(host: &Host) {
    let (_child, member) = host.start(&mut host.member("stubborn"));
    let report = host.answer("reap JOB --grace 100ms", 0);
    assert_eq!(report["killed"], json!([member.pid]));
    assert!(!member.lives());
}

fn leaves_kept_and_look_alikes(host: &Host) {
    let entry = format!("{MARKER}={}", host.value);
    let left = [
        host.start(host.member("idle").env("TRACKER_KEEP", "1")),
        host.start(host.member("idle").env(MARKER, format!("{}0", host.value))),
        host.start(host.member("idle").env_clear().args(["", &entry])),
        host.start(host.member("idle").env_clear().env("OTHER", &entry)),
    ];
    let report = host.answer("reap JOB", 0);
    let why = "it was started with a keep entry";
    assert_eq!(
        report["spared"],
        json!([{"pid": left[0].1.pid, "reason": "kept", "why": why}])
    );
    assert!(left.iter().all(|(_, member)| member.lives()), "{report}");
}

fn finds_a_child_by_its_parent(host: &Host) {
    let (_parent, first) = host.start(&mut host.member("parent"));
    let second = host.next_member();
    host.answer("reap JOB", 0);
    assert!(!first.lives() && !second.lives());
}

fn spares_its_pipes_reader(host: &Host) {
    let (mut child, reader) = host.start(host.member("idle").stdin(Stdio::piped()));
    let (_child, other) = host.start(&mut host.member("idle"));
    let pipe = child.0.stdin.take().unwrap();
    assert!(
        host.tracker("reap JOB")
            .stdout(pipe)
            .status()
            .unwrap()
            .success()
    );
    assert!(reader.lives() && !other.lives());
}

fn reaps_when_a_process_exits(host: &Host) {
    let (_child, member) = host.start(&mut host.member("idle"));
    let (child, awaited) = host.start(host.member("idle").env_clear());
    let report = host.answer(&format!("reap JOB --when-exits {}", awaited.pid), 0);
    assert_eq!(report["outcome"], "pending");
    assert!(member.lives());
    drop(child);
    wait_for("the reap", || (!member.lives()).then_some(()));
}

fn run(host: &Host, words: &str, role: &str) -> (Started, Member) {
    let (mut run, member) = (host.tracker(words), host.member(role));
    run.arg("--").arg(member.get_program());
    host.start(
        run.args(member.get_args())
            .stdin(Stdio::piped())
            .stderr(Stdio::null()),
    )
}

fn run_stops_a_leftover(host: &Host) {
    let (mut run, leftover) = run(host, "run", "leak");
    assert_eq!(run.0.wait().unwrap().code(), Some(7));
    assert!(!leftover.lives());
}

/// On macOS that is by doubt, since the orphan's environment is withheld.
fn strict_fails_on_a_system_program(host: &Host) {
    // `cat` ends with its input, if nothing stops it.
    let mut run = host.tracker("run --strict --linger 0s -- /bin/sh -c");
    run.arg("exec 3<&0; /bin/cat <&3 &").stdin(Stdio::piped());
    let mut run = Started::by(run.stderr(Stdio::null()));
    let _input = run.0.stdin.take();
    assert_eq!(run.0.wait().unwrap().code(), Some(125));
}

fn frees_a_port(host: &Host) {
    let (_holder, holder) = host.start(&mut host.member("idle"));
    let (_other, other) = host.start(&mut host.member("idle"));
    let report = host.answer(&format!("reap --port {} --yes", holder.port), 0);
    assert_eq!(report["terminated"], json!([holder.pid]));
    assert!(!holder.lives() && other.lives());
}

fn run_forwards_a_signal(host: &Host) {
    let (mut run, _command) = run(host, "run", "idle");
    let pid = rustix::process::Pid::from_child(&run.0);
    rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    assert_eq!(run.0.wait().unwrap().code(), Some(128 + libc::SIGTERM));
}

fn run_times_out(host: &Host) {
    let (mut run, first) = run(host, "run --timeout 3s", "parent");
    let second = host.next_member();
    assert_eq!(run.0.wait().unwrap().code(), Some(124));
    assert!(!first.lives() && !second.lives());
}
