//! `events.subscribe`

use std::sync::Arc;

use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};

use super::describe::mark_info;
use super::quota::Permit;
use super::{Caller, Service};
use crate::index::{Change, Process};
use crate::protocol::time::WallClock;
use crate::protocol::{
    ExitStatus, ProcessChange, RpcError, StreamEvent, SubscribeParams, Subscribed,
};
use crate::source::facts::FRESH;
use crate::source::{Notice, platform};
use tracker_common::MarkId;

/// The events that go out together, and so the most that a stalled subscriber holds.
const BATCH: usize = 64;
const MAX_COMMAND_BYTES: usize = 4096;

pub struct Subscription {
    pub caller: Caller,
    /// The job, and whether any user's mark of that marker and value will do.
    job: Option<(MarkId, bool)>,
    notices: Receiver<Notice>,
    lost_in_kernel: u64,
    _permit: Permit,
}

impl Service {
    pub async fn subscribe(
        &self,
        caller: Caller,
        params: SubscribeParams,
    ) -> Result<(Subscribed, Subscription), RpcError> {
        caller.check_uid(params.uid)?;
        let permit = self.quotas.subscriptions.take(caller.uid(), 1)?;
        let mut tracking = self.tracking.current(None).await;
        let mut job = None;
        if let Some(name) = &params.marker {
            let own = tracking
                .markers()
                .mark(&name.name, name.value.as_bytes(), caller.uid());
            let own = own.ok_or_else(|| {
                RpcError::params(format!(
                    "{} is not a configured marker, so it has no events",
                    &*name.name
                ))
            })?;
            let mark = caller.resolve_mark(&tracking.index, own, params.uid)?;
            // The job may be yet to begin, and root cannot know as whom.
            let any_user =
                caller.is_root() && params.uid.is_none() && tracking.index.job(mark).is_none();
            job = Some((mark, any_user));
        }
        let subscription = Subscription {
            caller,
            job,
            notices: tracking.subscribe(),
            lost_in_kernel: tracking.health().counters.lost_events,
            _permit: permit,
        };
        Ok((
            Subscribed {
                source: tracking.source_name(),
            },
            subscription,
        ))
    }
}

impl Subscription {
    fn wants(&self, process: &Process) -> bool {
        let carries = |(job, any_user): (MarkId, bool)| {
            process.marks.iter().any(|carried| {
                carried.mark == job || (any_user && carried.mark.digest == job.digest)
            })
        };
        let mut caller = self.caller;
        // The event that tells where it is may be the next.
        caller
            .rights
            .sandbox
            .take_if(|_| !process.nesting.is_known());
        caller.sees(process, process.uid) && self.job.is_none_or(carries)
    }

    /// Waits for the next events that the caller wants and may see.
    pub async fn next(&mut self, service: &Service) -> Vec<StreamEvent> {
        let (mut notices, mut lost) = (Vec::new(), 0);
        while notices.len() < BATCH {
            let received = if notices.is_empty() && lost == 0 {
                self.notices.recv().await
            } else {
                match self.notices.try_recv() {
                    Ok(notice) => Ok(notice),
                    Err(TryRecvError::Lagged(count)) => Err(RecvError::Lagged(count)),
                    Err(_) => break,
                }
            };
            match received {
                Ok(notice) => notices.extend(self.wants(&notice.1).then_some(notice)),
                Err(RecvError::Lagged(count)) => lost += count,
                Err(RecvError::Closed) => std::future::pending().await,
            }
        }
        let (caller, now) = (self.caller, platform::uptime());
        let time = WallClock::now().format(now);
        let tracking = match caller.rights.sandbox {
            Some(_) if service.sees_every_exec => {
                service.tracking.current_for(caller.scope()).await
            }
            _ => service.tracking.lock().await,
        };
        if caller.rights.sandbox.is_some() {
            for notice in notices.iter_mut().filter(|it| !it.1.nesting.is_known()) {
                let process = &mut Arc::make_mut(notice).1;
                let found = tracking
                    .nesting_at(process.id.pid)
                    .filter(|(id, _)| *id == process.id);
                process.nesting = found
                    .map(|(_, nesting)| nesting.clone())
                    .unwrap_or_default();
                lost += u64::from(!process.nesting.is_known());
            }
            notices.retain(|notice| caller.rights.reaches(&notice.1));
        }
        let lost_in_kernel = tracking.health().counters.lost_events;
        lost += lost_in_kernel - std::mem::replace(&mut self.lost_in_kernel, lost_in_kernel);
        let (mut changes, mut to_read) = (Vec::new(), Vec::new());
        for (change, process) in notices.iter().map(|notice| &**notice) {
            let death = match change {
                Change::Exit(death) => Some(death),
                _ => None,
            };
            let ExitStatus { exit_code, signal } = death.and_then(|it| it.exit.status).into();
            // What can be read now belongs to this event only if no later one has replaced it.
            let is_latest = tracking
                .index
                .get(process.id)
                .is_some_and(|current| current.execs == process.execs);
            if is_latest && matches!(change, Change::Exec | Change::Rename | Change::Move) {
                to_read.push((changes.len(), process.clone()));
            }
            let marks = process.marks.iter().filter_map(|carried| {
                let mark = mark_info(&tracking, carried, now)?;
                caller.shown_mark(mark, carried.mark.uid, process.uid)
            });
            let (pid, ppid, uid, comm) = (
                caller.pid_of(process.id, &process.nesting).unwrap_or(0),
                process.parent.pid,
                process.uid,
                process.comm.text().into(),
            );
            changes.push(ProcessChange {
                time: time.clone(),
                pid,
                ppid,
                uid,
                comm,
                marks: marks.collect(),
                start_us: process.id.start / 1000,
                end_us: death.map(|death| death.at.nanos() / 1000),
                command: death.and_then(|death| caller.launched(death.of.launch.as_deref())),
                cgroup: None,
                exit_code,
                signal,
            });
        }
        drop(tracking);
        let sight = service.sight(caller, false);
        let (positions, processes): (Vec<usize>, Vec<Process>) = to_read.into_iter().unzip();
        for ((at, process), fact) in positions
            .into_iter()
            .zip(&processes)
            .zip(service.facts.of(&processes, FRESH).await)
        {
            let Some(fact) = fact.filter(|fact| caller.sees(process, fact.details.uid)) else {
                continue;
            };
            changes[at].command = sight
                .command(&fact)
                .map(|command| command[..command.floor_char_boundary(MAX_COMMAND_BYTES)].into());
            changes[at].cgroup = fact.details.cgroup.clone();
        }
        let events = notices
            .iter()
            .zip(changes)
            .map(|(notice, change)| match notice.0 {
                Change::Fork => StreamEvent::Fork(change),
                Change::Exec => StreamEvent::Exec(change),
                Change::Exit(_) => StreamEvent::Exit(change),
                Change::Move => StreamEvent::Move(change),
                Change::Rename => StreamEvent::Rename(change),
            });
        (lost > 0)
            .then_some(StreamEvent::Lost { count: lost })
            .into_iter()
            .chain(events)
            .collect()
    }
}
