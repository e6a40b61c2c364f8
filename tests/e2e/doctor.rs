//! `tracker doctor`, on hosts that lack one thing each.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::process::Command;

use tracker_tests::*;

/// A host that lacks something, and what the doctor says of it.
#[derive(Clone, Copy)]
struct Lack {
    name: &'static str,
    /// Runs in a mount namespace of its own, and ends with a command that runs its arguments.
    script: &'static str,
    check: &'static str,
    status: &'static str,
    remedy: &'static str,
}

const LACKS: &[Lack] = &[
    Lack {
        name: "btf",
        script: "mount -t tmpfs none /sys/kernel/btf &&",
        check: "btf",
        status: "warning",
        remedy: "CONFIG_DEBUG_INFO_BTF",
    },
    Lack {
        name: "sound_btf",
        script: "mount -t tmpfs none /sys/kernel/btf && echo torn >/sys/kernel/btf/vmlinux &&",
        check: "probes",
        status: "warning",
        remedy: "--log-level debug",
    },
    Lack {
        name: "bpf_rights",
        script: "setpriv --bounding-set -sys_admin,-bpf",
        check: "bpf-rights",
        status: "warning",
        remedy: "CAP_BPF",
    },
    Lack {
        name: "cap_kill",
        script: "setpriv --bounding-set -kill",
        check: "other-users",
        status: "warning",
        remedy: "with CAP_KILL",
    },
    Lack {
        name: "host_pids",
        script: "unshare --pid --fork --mount-proc",
        check: "namespaces",
        status: "warning",
        remedy: "the host's",
    },
    Lack {
        name: "own_procfs",
        script: "unshare --pid --fork",
        check: "process-table",
        status: "failed",
        remedy: "mount -t proc",
    },
    Lack {
        name: "sight_of_all",
        script: "mount -t proc -o hidepid=2 proc /proc && setpriv --bounding-set -sys_ptrace",
        check: "process-table",
        status: "warning",
        remedy: "CAP_SYS_PTRACE",
    },
    Lack {
        name: "cgroup2",
        script: "umount -a -l -t cgroup2 &&",
        check: "cgroups",
        status: "warning",
        remedy: "cgroup2",
    },
];

pub fn tests(suite: &mut Suite) {
    suite
        .test(a_sound_host_needs_no_mending)
        .needs([Need::Bpf, Need::Cgroups]);
    for &lack in LACKS {
        let programs = ["unshare", "setpriv"].map(Need::Program);
        suite
            .row(names_what_is_missing, lack.name, lack)
            .needs([Need::Bpf])
            .needs(programs);
    }
    suite.test(unpinned_probes_are_a_warning).needs([Need::Bpf]);
    suite.test(a_wrong_configuration_exits_2);
    suite.test(no_daemon_is_a_warning_unless_it_was_named);
    suite.test(a_daemons_version_and_warnings_are_shown_as_text);
}

/// The command, with a configuration that is not the machine's.
fn doctor() -> Command {
    let mut command = tracker(["doctor", "--config"]);
    command.arg(write_file("empty.toml", ""));
    command
}

#[track_caller]
pub fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut checks = report["checks"].as_array().unwrap().iter();
    let found = checks.find(|check| check["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {report}"))
}

fn a_sound_host_needs_no_mending() {
    let daemon = Daemon::with(Source::Ebpf).pinned().start();
    let of_root = doctor().arg("--json").daemon(&daemon).run().exits(0).json();
    assert_eq!(of_root["status"], "ok", "{of_root}");
    assert_eq!(check(&of_root, "probes")["status"], "ok");

    let mut as_user = doctor();
    as_user.arg("--json").daemon(&daemon).user(User::nth(0));
    let of_user = as_user.run().exits(0).json();
    assert_eq!(of_user["status"], "ok", "{of_user}");
    assert_eq!(check(&of_user, "probes")["status"], "skipped");
}

fn names_what_is_missing(lack: Lack) {
    let script = format!("{} tracker doctor --json --config /dev/null", lack.script);
    let mut unshare = Command::new("unshare");
    unshare.args(["--mount", "--propagation=private", "sh", "-c", &script]);
    let status = if lack.status == "failed" { 3 } else { 0 };
    let report = unshare.run().exits(status).json();
    let check = check(&report, lack.check);
    assert_eq!(check["status"], lack.status, "{report}");
    let remedy = check["remedy"].as_str().unwrap();
    assert!(remedy.contains(lack.remedy), "{remedy}");
}

fn unpinned_probes_are_a_warning() {
    let daemon = Daemon::start(Source::Ebpf);
    let report = doctor().arg("--json").daemon(&daemon).run().exits(0).json();
    assert_eq!(check(&report, "agent-pins")["status"], "warning");
}

fn a_wrong_configuration_exits_2() {
    write_file("wrong.toml", "\ncolour = 1");
    for (file, text) in [("wrong.toml", "wrong.toml:2"), ("no.toml", "No such file")] {
        let report = tracker(["doctor", "--json", "--config", file]).run();
        let report = report.exits(2).json();
        let detail = check(&report, "configuration")["detail"].as_str().unwrap();
        assert!(detail.contains(text), "{detail}");
        assert_eq!(check(&report, "pidfd")["status"], "ok");
    }
}

fn no_daemon_is_a_warning_unless_it_was_named() {
    let alone = doctor().arg("--json").run().exits(0).json();
    assert_eq!(check(&alone, "agent")["status"], "warning");
    let named = doctor().args(["--json", "--socket", "gone"]).run();
    assert_eq!(check(&named.exits(3).json(), "agent")["status"], "failed");
}

fn a_daemons_version_and_warnings_are_shown_as_text() {
    let listener = UnixListener::bind("old").unwrap();
    let old_daemon = std::thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().next();
        let mut status = tracker(["status", "--json"]).run().json();
        status["version"] = json!("0.0.1");
        status["warnings"] = json!(["the disk\x1b[2J is full"]);
        let answer = json!({"jsonrpc": "2.0", "id": 1, "result": status});
        writeln!(&stream, "{answer}").unwrap();
    });
    let text = doctor().args(["--socket", "old"]).run().exits(0).stdout;
    old_daemon.join().unwrap();
    for expected in [
        "warning  agent-version  the daemon is version 0.0.1",
        "to mend it: restart the daemon",
        r"the disk\x1b[2J is full",
    ] {
        assert!(text.contains(expected), "{text}");
    }
}
