//! A past reap as the state database holds it, and what a caller may see of that.
//!
//! This is a stored format, as JSON: members may be added with a default, and never changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tracker_common::ProcessId;

use crate::daemon::Caller;
use crate::model::{self, Nesting, Sandbox};
use crate::protocol::PastReap;
use crate::protocol::time::WallClock;
use crate::protocol::translate::{clients_pid, translated};

pub struct Row {
    pub reap: PastReap,
    pub private: Private,
}

/// The members that no client gets.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Private {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Namespaces>,
    /// By uid, the number of processes that were stopped and the memory that this freed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shares: BTreeMap<u32, (usize, u64)>,
}

#[derive(Serialize, Deserialize)]
pub struct Namespaces {
    /// The inode of the pid namespace that the reap kept to, and its first process's pid and start.
    pub sandbox: Option<(u32, u32, u64)>,
    /// Nanoseconds since boot.
    pub began: u64,
    pub nestings: BTreeMap<u32, Nesting>,
}

impl Row {
    pub fn write(&self) -> String {
        let mut row = serde_json::json!(self.reap);
        if let (Some(row), serde_json::Value::Object(private)) =
            (row.as_object_mut(), serde_json::json!(self.private))
        {
            row.extend(private);
        }
        row.to_string()
    }

    /// To a caller in a sandbox, only what happened in it. `None` if nothing did.
    pub fn read(text: &str, caller: Caller) -> serde_json::Result<Option<Self>> {
        let mut row = Self {
            reap: serde_json::from_str(text)?,
            private: serde_json::from_str(text)?,
        };
        let is_from_here = match caller.rights.sandbox {
            Some(sandbox) => row.confine(sandbox)?,
            None => Some(true),
        };
        let (Some(is_from_here), reap) = (is_from_here, &mut row.reap) else {
            return Ok(None);
        };
        caller.hide_what_is_foreign(&mut reap.subject, is_from_here);
        (reap.result.leftovers).retain(|one| one.uid.is_some_and(|uid| caller.speaks_for(uid)));
        // Root's reap may name a client that the job's user may not see.
        if !is_from_here || !caller.speaks_for(reap.subject.uid) {
            reap.result
                .spared
                .iter_mut()
                .for_each(|left| left.why = None);
            reap.why = None;
        }
        Ok(Some(row))
    }

    /// Gives whether the reap was the sandbox's own, or `None` if it did not touch it.
    fn confine(
        &mut self,
        Sandbox { namespace, init }: Sandbox,
    ) -> serde_json::Result<Option<bool>> {
        let (
            reap,
            Some(Namespaces {
                sandbox,
                began,
                nestings,
            }),
        ) = (&mut self.reap, &self.private.namespaces)
        else {
            return Ok(None);
        };
        let inner = |pid| nestings.get(&pid)?.pid_in(namespace).map(clients_pid);
        let is_own =
            sandbox.is_some_and(|(_, pid, start)| ProcessId::new(pid, start).matches(init));
        // Before then, the inode was another namespace's.
        let is_of_its_time =
            init.start <= *began && reap.time >= WallClock::now().format(init.start);
        if !is_of_its_time || !(is_own || nestings.keys().any(|&pid| inner(pid).is_some())) {
            return Ok(None);
        }
        if !is_own {
            (reap.result.survivors).retain(|left| inner(left.pid).is_some());
            (reap.result.cause, reap.result.freed_bytes, reap.omitted) = (None, 0, 0);
            self.private.shares.clear();
        }
        *reap = translated(reap, &inner)?;
        if !is_own {
            reap.stopped = Some(
                model::Verdict::from(reap.result.clone())
                    .stopped_or_to_stop()
                    .len(),
            );
        }
        Ok(Some(is_own))
    }
}
