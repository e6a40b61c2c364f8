//! A row of `top`: a leak or a job.

use crate::cli::text::{columns, word};
use crate::cli::{jobs, leaks};
use crate::protocol::{JobLabel, JobSummary, Leak, Selection};

#[derive(Clone, Copy)]
pub enum Item<'a> {
    Leak(&'a Leak),
    Job(&'a JobSummary),
}

/// What names a row from one update to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// By its first process.
    Leak(u32),
    /// With its id.
    Job(JobLabel, String),
}

impl Item<'_> {
    pub fn key(self) -> Key {
        match self {
            Self::Leak(leak) => Key::Leak(leak.pid),
            Self::Job(job) => Key::Job(job.job.clone(), job.id.clone()),
        }
    }

    pub fn cpu_ms(self) -> u64 {
        match self {
            Self::Leak(leak) => leak.cpu_ms,
            Self::Job(job) => job.totals.total_cpu_ms,
        }
    }

    /// What the filter searches, whether or not its column fits the screen.
    pub fn words(self) -> String {
        let (own, ports, whereabouts, place) = match self {
            Self::Leak(leak) => (
                [
                    leak.pid.to_string(),
                    word(leak.state),
                    leaks::origin(&leak.origin),
                    leak.command.to_string(),
                ],
                &leak.ports,
                &leak.whereabouts,
                &leak.place,
            ),
            Self::Job(job) => (
                [
                    job.id.clone(),
                    word(job.owner),
                    job.job.to_string(),
                    job.label.clone(),
                ],
                &job.usage.ports,
                &job.whereabouts,
                &job.place,
            ),
        };
        let directory = whereabouts.directory.as_deref().unwrap_or_default();
        let (user, place) = (&whereabouts.user, columns::place(place).unwrap_or_default());
        format!("{} {ports:?} {user} {directory} {place}", own.join(" "))
    }
}

impl Key {
    pub fn selection(&self) -> Selection {
        match self {
            Self::Leak(pid) => Selection {
                under: Some(*pid),
                ..Selection::default()
            },
            Self::Job(job, id) => {
                // A value that is not UTF-8 is shown as one that another job could have.
                let is_exact = !job.value.contains(char::REPLACEMENT_CHARACTER);
                let marker = job.to_string().parse().ok().filter(|_| is_exact);
                Selection {
                    job: marker.is_none().then(|| id.clone()),
                    marker,
                    uid: Some(job.uid),
                    ..Selection::default()
                }
            }
        }
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Leak(pid) => write!(formatter, "leak {pid}"),
            Self::Job(job, id) => write!(formatter, "job {id} {}", jobs::name(job)),
        }
    }
}
