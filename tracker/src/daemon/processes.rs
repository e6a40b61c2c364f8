//! `processes.list` and `processes.wait`.

use super::caller::no_such_process;
use super::describe::Excerpt;
use super::quota::Permit;
use super::{Caller, Service};
use crate::index::Process;
use crate::model::Selector;
use crate::protocol::{Basis, ExitStatus, ListParams, ProcessList, RpcError, WaitParams};
use tracker_common::Entry;

impl Caller {
    /// The user whose gaps concern this caller's listings; `None` for all.
    pub(super) fn scope(self) -> Option<u32> {
        (!self.is_root()).then_some(self.uid())
    }
}

impl Service {
    /// Every process that the caller may be able to see: see [`Caller::may_see`].
    /// Also returns why some may be missing.
    pub async fn all_for(&self, caller: Caller) -> (Vec<Process>, Option<String>) {
        let tracking = self.tracking.current_for(caller.scope()).await;
        let processes = tracking.index.processes();
        let visible = processes.filter(|process| caller.may_see(process));
        let cause = tracking.missing_processes(caller.scope());
        (visible.cloned().collect(), cause.map(ToString::to_string))
    }

    pub async fn list(&self, caller: Caller, params: ListParams) -> Result<ProcessList, RpcError> {
        let (tracking, selected) = self.select(caller, &params.selection()).await?;
        let (index, mark) = (&tracking.index, selected.mark);
        let mut found = selected.processes(index);
        found.retain(|process| selected.root.is_some() || !process.has(Entry::KERNEL_THREAD));
        found.sort_unstable_by_key(|process| process.id);
        let whose = mark.map(|mark| mark.uid).or(caller.scope());
        let doubt = (tracking.gap(whose).cloned()).or_else(|| index.doubt_about(mark?));
        let doubt = doubt.or(selected.doubt.clone());
        let cause = doubt.map(|doubt| doubt.to_string());
        let targets = mark
            .map(Selector::Job)
            .into_iter()
            .chain(selected.root.map(Selector::Subtree));
        let followed = tracking.sees_every_birth()
            && cause.is_none()
            && targets
                .into_iter()
                .all(|target| tracking.view().basis(target) == Basis::Lineage);
        let excerpt = Excerpt::of(&tracking, caller, found.into_iter());
        drop(tracking);
        let sight = self.sight(caller, params.unredacted);
        let mut described = self.describe(&sight, excerpt).await;
        if params.usage {
            self.add_usage(&mut described).await;
        }
        let cause = cause.or_else(|| described.iter().find_map(|one| one.fault.clone()));
        let processes = described.into_iter().map(|one| one.info).collect();
        let complete = cause.is_none();
        let cause = cause.or_else(|| (!followed).then(|| self.facts.table().caveat()).flatten());
        Ok(ProcessList {
            basis: if followed {
                Basis::Lineage
            } else {
                Basis::Scan
            },
            processes,
            complete,
            withheld: selected.withheld,
            outside: selected.outside,
            cause,
        })
    }

    /// Answers when the process has exited, or at once if it just has.
    pub async fn wait(
        &self,
        caller: Caller,
        WaitParams { pid }: WaitParams,
        turn: Option<Permit>,
    ) -> Result<ExitStatus, RpcError> {
        let tracking = self.tracking.current_for(caller.scope()).await;
        drop(turn);
        let Some(id) = self
            .visible(caller, &tracking.index, pid)
            .map(|process| process.id)
        else {
            if tracking.index.by_pid(pid).is_some() {
                return Err(no_such_process(pid));
            }
            let death = tracking
                .index
                .deaths()
                .latest(|it| caller.knows_by_pid(pid, it));
            return Ok(death.and_then(|death| death.exit.status).into());
        };
        drop(tracking);
        Ok(self.tracking.await_exit(id).await.into())
    }
}
