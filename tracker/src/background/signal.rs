//! Sending a job a signal of the caller's choice.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use rustix::process::Signal;
use serde::Serialize;
use signal_hook::low_level::signal_name;

use super::job::Job;
use super::lookup::Access;
use super::process::HeldProcess;
use super::{Client, Refused};
use crate::source::group_of;

/// Read from `HUP`, `sighup` or `1`.
#[derive(Clone, Copy)]
pub struct NamedSignal(Signal, &'static str);

impl FromStr for NamedSignal {
    type Err = Refused;

    fn from_str(text: &str) -> Result<Self, Refused> {
        let wanted = text.trim_start_matches('-').to_ascii_uppercase();
        let mut known = (1..32)
            .filter_map(|number| Some(Self(Signal::from_named_raw(number)?, signal_name(number)?)));
        let is_meant = |&Self(signal, name): &Self| {
            name == wanted
                || name.strip_prefix("SIG") == Some(&wanted)
                || wanted.parse() == Ok(signal.as_raw())
        };
        known.find(is_meant).ok_or_else(|| {
            Refused::new("no such signal: give a name such as HUP, INT or USR1, or its number")
        })
    }
}

impl fmt::Display for NamedSignal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.1)
    }
}

#[derive(Serialize)]
pub struct Signalled {
    pub name: String,
    pub id: String,
    pub signal: i32,
    pub pids: Vec<u32>,
}

impl Client {
    /// Signals the command's own process, and with `group` the members in the group that it leads.
    pub fn signal(
        &self,
        name: &str,
        NamedSignal(signal, _): NamedSignal,
        group: bool,
    ) -> Result<Signalled> {
        let job = self.find(name, Access::Change)?;
        let record = &job.record;
        record.check_is_running()?;
        let ended = || {
            Refused::new(format!(
                "the command of `{}` has ended, or is in another pid namespace",
                record.name
            ))
        };
        let (pid, identity) = record.command_process().with_context(ended)?;
        let command = HeldProcess::reopen(pid, identity)?.with_context(ended)?;
        let others = match group {
            true => self.rest_of_group(&job, &command)?,
            false => Vec::new(),
        };
        let mut pids = Vec::new();
        for process in [&command].into_iter().chain(&others) {
            pids.extend(process.signal(signal)?.then_some(process.id.pid));
        }
        Ok(Signalled {
            name: job.record.name,
            id: job.record.id,
            signal: signal.as_raw(),
            pids,
        })
    }

    fn rest_of_group(&self, job: &Job, leader: &HeldProcess) -> Result<Vec<HeldProcess>> {
        let mut members = self.members.list(job, false)?;
        members.retain(|member| {
            let is_kept =
                (member.marks.iter()).any(|mark| mark.kept && *mark.value == job.record.mark);
            !is_kept && ![leader.id.pid, std::process::id()].contains(&member.pid)
        });
        let mut group = Vec::new();
        for pid in BTreeSet::from_iter(members.iter().map(|member| member.pid)) {
            // Both still run after the group was read, so neither pid was another's at that time.
            group.extend(HeldProcess::open(pid)?.filter(|process| {
                group_of(pid).is_ok_and(|group| group == leader.id.pid)
                    && !process.has_ended()
                    && !leader.has_ended()
            }));
        }
        Ok(group)
    }
}
