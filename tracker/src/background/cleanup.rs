//! What the last reap of a job did.

use serde::{Deserialize, Serialize};

use crate::model;
use crate::protocol::{Basis, Left, Outcome, Verdict};

const MOST_LISTED: usize = 50;

/// What a record keeps of a [`Verdict`], whose lists have no bound.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cleanup {
    pub outcome: Outcome,
    pub basis: Basis,
    /// How many processes were stopped.
    pub stopped: usize,
    pub survivors: Vec<Left>,
    pub spared: Vec<Left>,
    pub cause: Option<String>,
}

impl From<model::Verdict> for Cleanup {
    fn from(verdict: model::Verdict) -> Self {
        let verdict = Verdict::from(verdict);
        let stopped = verdict.stopped().len();
        let Verdict {
            outcome,
            basis,
            mut survivors,
            mut spared,
            cause,
            ..
        } = verdict;
        survivors.truncate(MOST_LISTED);
        spared.truncate(MOST_LISTED);
        Self {
            outcome,
            basis,
            stopped,
            survivors,
            spared,
            cause,
        }
    }
}

impl Cleanup {
    /// What the reader of a job's status should know besides. A stop is expected to stop things.
    pub fn remark(&self, was_stopped: bool) -> Option<String> {
        let pids =
            |left: &[Left]| Vec::from_iter(left.iter().map(|left| left.pid.to_string())).join(", ");
        Some(match (self.outcome, self.stopped) {
            (Outcome::Survivors, _) => {
                let cause = self.cause.iter().map(|cause| format!(": {cause}"));
                let (pids, cause) = (pids(&self.survivors), String::from_iter(cause));
                format!("could not stop pid {pids}{cause}")
            }
            (Outcome::Unknown, _) => format!(
                "it is unknown whether anything is left: {}",
                self.cause.as_deref()?
            ),
            (_, 1) if !was_stopped => "stopped 1 process that it left".into(),
            (_, count @ 2..) if !was_stopped => format!("stopped {count} processes that it left"),
            _ if !self.spared.is_empty() => format!("left pid {} running", pids(&self.spared)),
            _ => return None,
        })
    }
}
