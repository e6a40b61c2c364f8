//! The ports that a job's processes listen on.

use std::fmt;
use std::num::NonZeroU16;
use std::str::FromStr;
use std::time::Instant;

use anyhow::Result;

use super::Refused;
use super::job::Job;
use super::members::Members;
use super::record::Status;
use crate::source::platform::Table;

/// With no daemon a look reads every process, so it is followed by a rest this many times as long.
const REST_AFTER_A_LOOK: u32 = 3;

#[derive(Clone, Copy)]
pub enum Port {
    /// TCP only, since a program that merely looks up a name has a UDP port.
    Any,
    Number(u16),
}

impl FromStr for Port {
    type Err = Refused;

    fn from_str(text: &str) -> Result<Self, Refused> {
        match text.parse::<NonZeroU16>() {
            Ok(number) => Ok(Self::Number(number.get())),
            Err(_) if text == "any" => Ok(Self::Any),
            Err(_) => Err(Refused::new("a port is a number from 1 to 65535, or `any`")),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Any => formatter.write_str("any port"),
            Self::Number(number) => write!(formatter, "port {number}"),
        }
    }
}

/// What the last look found.
#[derive(Default)]
pub struct PortWatch {
    pub found: Option<u16>,
    /// In rising order.
    pub listening: Vec<u16>,
    rests_until: Option<Instant>,
}

impl PortWatch {
    pub fn look(&mut self, members: &Members, job: &Job, wanted: Port) -> Result<()> {
        let began = Instant::now();
        // A job that is ending is not ready, whatever it still holds.
        if job.record.status != Status::Running {
            *self = Self::default();
            return Ok(());
        }
        if self.rests_until.is_some_and(|time| began < time) {
            return Ok(());
        }
        let mut held = Vec::new();
        for member in members.list(job, true)? {
            let ports = member.usage.into_iter().flat_map(|usage| usage.ports);
            held.extend(ports.map(|port| (port, member.pid)));
        }
        held.sort_unstable();
        held.dedup_by_key(|&mut (port, _)| port);
        let is_wanted = |&&(port, pid): &&(u16, u32)| match wanted {
            Port::Any => Table::host().is_tcp_port(pid, port).unwrap_or(false),
            Port::Number(number) => port == number,
        };
        *self = Self {
            found: held.iter().find(is_wanted).map(|&(port, _)| port),
            listening: held.iter().map(|&(port, _)| port).collect(),
            rests_until: Some(Instant::now() + began.elapsed() * REST_AFTER_A_LOOK),
        };
        Ok(())
    }
}
