//! Why the kernel did not take the probes, and what to do about it.

use std::io::{self, ErrorKind};

use aya::maps::MapType;
use aya::programs::ProgramError;
use aya::sys::is_map_supported;
use aya::util::KernelVersion;
use rustix::process::{Resource, getrlimit};

use super::support::Unmet;

/// The verifier's log can have a million, and ends with the reason.
const LINES_LOGGED: usize = 60;

pub fn of_program(error: ProgramError) -> anyhow::Error {
    match error {
        ProgramError::LoadError {
            io_error,
            verifier_log,
        } => {
            let log = verifier_log.to_string();
            for line in log
                .lines()
                .skip(log.lines().count().saturating_sub(LINES_LOGGED))
            {
                tracing::debug!("the verifier says: {line}");
            }
            match log.is_empty() {
                true => io_error.into(),
                false => anyhow::anyhow!("its verifier does not accept it"),
            }
        }
        other => anyhow::Error::from(other),
    }
}

/// For a load that has just failed, while the limit on locked memory is still lifted.
pub fn explain(error: anyhow::Error) -> Unmet {
    let kind = error
        .chain()
        .find_map(|cause| Some(cause.downcast_ref::<io::Error>()?.kind()));
    // The kernel does not say which of its checks has failed.
    let may_lack_memory = getrlimit(Resource::Memlock).current.is_some()
        && KernelVersion::current().is_ok_and(|ours| ours < KernelVersion::new(5, 11, 0));
    let (cause, remedy) = match kind {
        _ if matches!(is_map_supported(MapType::RingBuf), Ok(false)) => (
            "this kernel is too old for the probes".into(),
            "use Linux 5.10 or later",
        ),
        Some(ErrorKind::PermissionDenied) if may_lack_memory => (
            "the maps do not fit the limit on locked memory".into(),
            "set LimitMEMLOCK=infinity in the unit, or run `ulimit -l unlimited` first",
        ),
        Some(ErrorKind::PermissionDenied | ErrorKind::Unsupported) => (
            format!(
                "a security policy forbids loading the probes ({})",
                error.root_cause()
            )
            .into(),
            "let seccomp, SELinux or AppArmor allow the bpf system call",
        ),
        Some(ErrorKind::OutOfMemory | ErrorKind::ArgumentListTooLong) => (
            "the kernel has no room for the probes' maps".into(),
            "lower the configuration's [limits], or free some memory",
        ),
        _ => (
            format!("{error:#}").into(),
            "use Linux 5.10 or later with its updates; `tracker daemon --source ebpf --log-level debug` logs the verifier's reasons",
        ),
    };
    tracing::debug!("the load failed: {error:#}");
    Unmet { cause, remedy }
}

/// The warning for the probes that were left out. Each is given by what is missing without it.
pub fn of_dropped(missing: &[&str]) -> Option<Unmet> {
    if missing.is_empty() {
        return None;
    }
    let (cause, remedy) = match super::lockdown::is_in_force() {
        false => (
            "the kernel refused some probes",
            "`tracker daemon --source ebpf --log-level debug` logs the verifier's reasons",
        ),
        true => (
            "the kernel's lockdown forbids some probes",
            "boot with lockdown=integrity",
        ),
    };
    let missing = missing.join(", ");
    let cause = format!("{cause}, so jobs are followed, but not {missing}").into();
    Some(Unmet { cause, remedy })
}
