//! What a job has used, and the limits on that.

use serde::{Deserialize, Serialize};

/// Of all members, exited ones too. Each figure is a lower bound, so the largest known is the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobUsage {
    pub cpu_ms: u64,
    /// The most that a sample has found, with shared pages counted once.
    pub peak_memory_bytes: u64,
    /// From storage, and to it.
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub processes: u64,
    /// The probes have counted every member's exit.
    pub complete: bool,
}

impl JobUsage {
    /// It is as complete as the `later` one.
    pub fn merge(self, later: Self) -> Self {
        Self {
            cpu_ms: self.cpu_ms.max(later.cpu_ms),
            peak_memory_bytes: self.peak_memory_bytes.max(later.peak_memory_bytes),
            read_bytes: self.read_bytes.max(later.read_bytes),
            written_bytes: self.written_bytes.max(later.written_bytes),
            processes: self.processes.max(later.processes),
            complete: later.complete,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    MaxMemory,
    MaxProcesses,
}

impl Limit {
    pub fn key(self) -> &'static str {
        match self {
            Self::MaxMemory => "max-memory",
            Self::MaxProcesses => "max-processes",
        }
    }

    /// What a process that has this much memory counts for.
    pub fn weight(self, memory_bytes: u64) -> u64 {
        match self {
            Self::MaxMemory => memory_bytes,
            Self::MaxProcesses => 1,
        }
    }

    pub fn amount(self, weight: u64) -> String {
        match self {
            Self::MaxMemory => size(weight),
            Self::MaxProcesses => weight.to_string(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobLimits {
    pub memory_bytes: Option<u64>,
    pub processes: Option<u32>,
}

impl JobLimits {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn excess(self, memory_bytes: u64, processes: usize) -> Option<Excess> {
        let over = |limit, most: Option<u64>, found| {
            let most = most.filter(|&most| found > most)?;
            Some(Excess { limit, most, found })
        };
        let most_processes = self.processes.map(u64::from);
        over(Limit::MaxMemory, self.memory_bytes, memory_bytes)
            .or_else(|| over(Limit::MaxProcesses, most_processes, processes as u64))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Excess {
    pub limit: Limit,
    pub most: u64,
    pub found: u64,
}

impl std::fmt::Display for Excess {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let limit = self.limit;
        let (found, most) = (limit.amount(self.found), limit.amount(self.most));
        let noun = match limit {
            Limit::MaxMemory => "of memory",
            Limit::MaxProcesses => "processes",
        };
        let key = limit.key();
        write!(
            formatter,
            "the job had {found} {noun}, and its {key} is {most}"
        )
    }
}

/// In powers of 1024, in four characters at most.
pub fn size(bytes: u64) -> String {
    let mut number = bytes as f64;
    for unit in ["", "K", "M", "G", "T", "P"] {
        if number < 999.5 {
            let decimals = usize::from(number < 9.95 && !unit.is_empty());
            return format!("{number:.decimals$}{unit}");
        }
        number /= 1024.0;
    }
    format!("{number:.0}E")
}
