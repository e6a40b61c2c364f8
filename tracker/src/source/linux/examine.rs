//! What this host lets this process do. Each feature is tried; no version is compared.

use std::sync::Arc;

use rustix::process::Signal;
use rustix::thread::{CapabilitySet, capabilities};

use super::{Handle, Table, parse, probe_descendants};
use crate::config::Config;
use crate::source::ebpf::support::{REQUIREMENTS, Unmet};
use crate::source::{Finding, Grade};
use tracker_common::ProcessId;

/// What it takes to read and signal other users' processes.
const OVER_OTHER_USERS: [(CapabilitySet, &str); 3] = [
    (CapabilitySet::KILL, "CAP_KILL"),
    (CapabilitySet::SYS_PTRACE, "CAP_SYS_PTRACE"),
    (CapabilitySet::DAC_READ_SEARCH, "CAP_DAC_READ_SEARCH"),
];

/// `served`: a daemon with the probes answers, so this process needs no rights of its own.
pub fn examine(config: &Config, served: bool) -> Vec<Finding> {
    let table = Arc::new(Table::host().with_the_hosts_cgroups());
    let mut findings = vec![process_table(&table), pidfd()];
    let mut of_a_daemon = vec![cgroups(&table), other_users()];
    of_a_daemon.extend(probes(table, config));
    findings.extend(of_a_daemon.into_iter().map(|finding| {
        let is_a_right = matches!(finding.name, "other-users" | "bpf-rights")
            || (matches!(finding.name, "cgroups" | "namespaces" | "btf") && is_in_a_container());
        if served && is_a_right && finding.status == Grade::Warning {
            Finding::new(finding.name, Grade::Skipped, "only the daemon needs them")
        } else {
            finding
        }
    }));
    findings
}

/// Whether this process has another pid namespace than the host's.
pub fn is_in_a_container() -> bool {
    let own = Table::host().own_namespace("pid");
    own.is_ok_and(|own| own.is_some_and(|own| own != parse::INITIAL_PID_NAMESPACE))
}

fn process_table(table: &Table) -> Finding {
    let name = "process-table";
    match (table.check(), table.caveat()) {
        (Err(error), _) => Finding::new(name, Grade::Failed, error)
            .remedy("run `mount -t proc proc /proc` in this pid namespace"),
        (Ok(()), Some(caveat)) => Finding::new(name, Grade::Warning, caveat)
            .remedy("run the daemon as root, or with CAP_SYS_PTRACE"),
        (Ok(()), None) => Finding::new(name, Grade::Ok, "/proc hides no process"),
    }
}

fn pidfd() -> Finding {
    // CONT does nothing to a process that is running.
    let signalled = Handle::open(ProcessId::new(std::process::id(), 0)).and_then(|own| {
        own.ok_or(std::io::ErrorKind::NotFound)?
            .signal(Signal::CONT)
    });
    match signalled {
        Ok(_) => Finding::new("pidfd", Grade::Ok, "signals go through pidfds"),
        Err(error) => Finding::new(
            "pidfd",
            Grade::Failed,
            format!("nothing can be signalled: {error}"),
        )
        .remedy("use Linux 5.3 or later, and let seccomp allow pidfd_open and pidfd_send_signal"),
    }
}

fn cgroups(table: &Table) -> Finding {
    let mountinfo = match table.mountinfo() {
        Ok(mountinfo) => mountinfo,
        Err(error) => return Finding::new("cgroups", Grade::Skipped, error),
    };
    // That is a kernel thread, which is in the host's root.
    let is_confined = !is_in_a_container()
        && table
            .cgroup(2)
            .is_ok_and(|path| path.is_some_and(|path| path.starts_with("/..")));
    match parse::mounts(&mountinfo).find(|mount| mount.kind == "cgroup2") {
        _ if is_confined => Finding::new(
            "cgroups",
            Grade::Warning,
            "this cgroup namespace hides the host's paths, so --cgroup and --container cannot go by them",
        )
        .remedy("share the host's cgroup namespace, or mount the host's /sys/fs/cgroup"),
        Some(mount) => Finding::new(
            "cgroups",
            Grade::Ok,
            format!("cgroup v2 is mounted on {}", mount.point),
        ),
        None => Finding::new(
            "cgroups",
            Grade::Warning,
            "cgroup v2 is not mounted, so --cgroup, spare rules and panes cannot go by cgroup",
        )
        .remedy("boot with systemd.unified_cgroup_hierarchy=1, or mount a cgroup2"),
    }
}

fn other_users() -> Finding {
    let name = "other-users";
    let held = capabilities(None).map_or(CapabilitySet::empty(), |held| held.effective);
    let missing: Vec<_> = OVER_OTHER_USERS
        .iter()
        .filter(|(capability, _)| !held.contains(*capability))
        .map(|(_, name)| *name)
        .collect();
    if missing.is_empty() {
        return Finding::new(name, Grade::Ok, "their processes can be read and signalled");
    }
    let detail = "their processes cannot all be read and signalled";
    Finding::new(name, Grade::Warning, detail)
        .remedy(format!("run as root, or with {}", missing.join(", ")))
}

/// Each requirement of the probes, and then a real load, which follows only this process.
fn probes(table: Arc<Table>, config: &Config) -> Vec<Finding> {
    let mut findings: Vec<_> = REQUIREMENTS
        .iter()
        .map(|requirement| match (requirement.check)() {
            Ok(()) => Finding::new(requirement.name, Grade::Ok, requirement.met),
            Err(unmet) => {
                Finding::new(requirement.name, Grade::Warning, unmet.cause).remedy(unmet.remedy)
            }
        })
        .collect();
    let name = "probes";
    if findings.iter().any(|finding| finding.status != Grade::Ok) {
        let detail = "this process cannot load them";
        findings.push(Finding::new(name, Grade::Skipped, detail));
        return findings;
    }
    let warning = |cause: &str, remedy| Finding::new(name, Grade::Warning, cause).remedy(remedy);
    findings.push(match probe_descendants(table, config) {
        Ok(tracking) => match tracking.dropped_probes() {
            None => Finding::new(name, Grade::Ok, "the kernel verified and attached them"),
            Some((cause, remedy)) => warning(cause, remedy),
        },
        Err(error) => match error.downcast_ref() {
            Some(Unmet { cause, remedy }) => warning(cause, remedy),
            None => Finding::new(name, Grade::Warning, format!("{error:#}")),
        },
    });
    findings
}
