//! `jobs.summary`: each live job, with its owner and what it uses.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::describe::Excerpt;
use super::{Caller, Service};
use crate::engine::job_key;
use crate::index::{Event, JobFrom, OwnerState, Process};
use crate::model::{BootTime, Selector};
use crate::protocol::time::WallClock;
use crate::protocol::{
    JobSummary, JobTotals, Place, RpcError, Summary, SummaryParams, Whereabouts,
};
use crate::reap::leaks::Leak;
use crate::source::{Account, Extent, SharedTracking, Tracking, Usage, platform};
use tracker_common::{MarkId, ProcessId};

/// The pids in one list of owners or of keeps.
const MAX_PIDS: usize = 64;
const WHOLE: Extent = Extent {
    io: true,
    ..Extent::LISTING
};

/// What the index alone can say of a job.
struct Draft {
    mark: MarkId,
    account: Account,
    summary: JobSummary,
    members: Vec<Process>,
    /// Oldest first.
    unkept: Vec<ProcessId>,
}

impl Service {
    pub async fn summary(
        &self,
        caller: Caller,
        params: SummaryParams,
    ) -> Result<Summary, RpcError> {
        caller.check_uid(params.uid)?;
        let (tracking, named) = match (&params.marker, &params.marker_name) {
            (None, None) => (self.tracking.current_with_assistants(None).await, None),
            (Some(_), Some(_)) => {
                return Err(RpcError::params("give marker or marker_name, not both"));
            }
            (Some(job), None) => {
                let (tracking, mark) = self
                    .engine
                    .index_for(&job.name, job.value.as_bytes(), caller.uid())
                    .await?;
                (tracking, Some(mark))
            }
            (None, Some(name)) => {
                let (tracking, mark) = self.engine.index_for(name, b"any", caller.uid()).await?;
                (tracking, Some(mark))
            }
        };
        let is_wanted = |mark: &MarkId| {
            let is_named = |named: MarkId| {
                named.marker == mark.marker
                    && (params.marker.is_none() || named.digest == mark.digest)
            };
            params.uid.is_none_or(|uid| uid == mark.uid) && named.is_none_or(is_named)
        };
        let shared = SharedTracking::of(&tracking);
        let (now, clock) = (platform::uptime(), WallClock::now());
        let marks = tracking
            .index
            .jobs()
            .map(|(mark, _)| mark)
            .filter(is_wanted);
        let jobs = marks.filter_map(|mark| Some((mark, caller.job(&tracking.index, mark)?)));
        let mut drafts: Vec<Draft> = jobs
            .filter_map(|job| Draft::of(&tracking, caller, job, params.orphaned, now, clock))
            .collect();
        let cause = tracking.gap(caller.scope()).map(ToString::to_string);
        let warnings = Vec::from_iter(caller.long_values(&tracking.index));
        if params.orphaned && drafts.iter().any(|draft| !draft.summary.orphaned) {
            // With no owner on record, a job shows that it is over only by its processes' parents.
            let leaks = self.find_leaks(caller, tracking, Vec::new()).await.leaks;
            let first_marks = |leak: &Leak| Some(leak.members.first()?.marks.clone());
            let mut leaked = HashSet::default();
            for (leak, marks) in leaks.iter().filter_map(|it| Some((it, first_marks(it)?))) {
                // A runner that was started with `nohup` is a leak, and its running builds are not.
                for mark in marks.iter().map(|carried| carried.mark) {
                    leaked.extend(leak.members.iter().map(|member| (mark, member.id)));
                }
            }
            drafts.retain(
                |Draft {
                     mark,
                     summary,
                     unkept,
                     ..
                 }| {
                    summary.orphaned || unkept.iter().all(|&id| leaked.contains(&(*mark, id)))
                },
            );
        } else {
            drop(tracking);
        }

        // What a sweep would leave does not make a job orphaned.
        let is_suspect = |draft: &Draft| draft.summary.orphaned || params.orphaned;
        let suspects = drafts.iter().filter(|draft| is_suspect(draft));
        let plans = self
            .sweep_plans(
                caller.rights.sandbox,
                &Vec::from_iter(suspects.map(|draft| draft.mark)),
            )
            .await;
        drafts.retain_mut(|draft| {
            let is_wanted = plans
                .get(&draft.mark)
                .is_some_and(|plan| !plan.has_leftovers());
            draft.summary.orphaned &= !is_wanted;
            draft.summary.orphaned_since.take_if(|_| is_wanted);
            !(is_wanted && params.orphaned)
        });

        // A process in nested jobs is read once.
        let members: HashMap<ProcessId, &Process> = drafts
            .iter()
            .flat_map(|draft| &draft.members)
            .map(|process| (process.id, process))
            .collect();
        let usage = self
            .facts
            .usage
            .read(WHOLE, members.values().copied())
            .await;
        let usage: HashMap<ProcessId, Option<Usage>> = members.keys().copied().zip(usage).collect();
        let mut tracking = shared.lock().await;
        for Draft {
            mark,
            account,
            summary,
            members,
            ..
        } in &mut drafts
        {
            let live = Vec::from_iter(members.iter().filter_map(|it| usage.get(&it.id)?.as_ref()));
            let total = account.total(&live);
            (summary.usage, summary.totals) = (Usage::total(live), total.into());
            if account.is_whole_job {
                tracking.index.apply(Event::Measured(*mark, total));
            }
        }
        let firsts = Vec::from_iter(drafts.iter().map(|draft| draft.most_telling(&usage)));
        let excerpt = Excerpt::of(&tracking, caller, firsts.iter().flatten().copied());
        drop(tracking);
        let sight = self.sight(caller, params.unredacted);
        let described = self.describe(&sight, excerpt).await;
        let described: HashMap<_, _> = described.iter().map(|one| (one.process.id, one)).collect();
        let complete = |(draft, first): (&Draft, Option<&Process>)| {
            let first = described.get(&first?.id)?;
            Some(JobSummary {
                label: sight
                    .label(&first.process, first.fact.as_deref())
                    .to_string(),
                whereabouts: Whereabouts {
                    user: self.facts.user_names.of(draft.mark.uid),
                    ..first.info.whereabouts.clone()
                },
                place: Place::of(first.info.cgroup.as_deref()),
                ..draft.summary.clone()
            })
        };
        let mut jobs = Vec::from_iter(drafts.iter().zip(firsts).filter_map(complete));
        params.sort.sort(&mut jobs);
        Ok(Summary {
            jobs,
            cause,
            warnings,
        })
    }
}

impl Draft {
    /// `None` for a job that has ended, or with `only_orphaned` is certainly not orphaned.
    fn of(
        tracking: &Tracking,
        caller: Caller,
        (mark, seen): (MarkId, JobFrom),
        only_orphaned: bool,
        now: u64,
        clock: WallClock,
    ) -> Option<Self> {
        let (job, members) = (seen.job, Vec::from_iter(seen.members().cloned()));
        let kept_by = |process: &Process| {
            process
                .carried(mark)
                .filter(|carried| carried.is_kept(now))
                .map(|carried| carried.kept_by())
        };
        let unkept = members.iter().find(|process| kept_by(process).is_none());
        let has_live_owner = seen.has_owner();
        let is_abandoned = seen.is_abandoned(BootTime::from_nanos(now));
        let may_be_abandoned = seen.owner_state() == OwnerState::Unknown
            && job.doubts.ownerless == 0
            && !has_live_owner;
        if only_orphaned && (unkept.is_none() || !(is_abandoned || may_be_abandoned)) {
            return None;
        }
        let (key, orphaned) = (job_key(tracking, mark)?, unkept.is_some() && is_abandoned);
        let owners = seen
            .live_owners()
            .chain(job.exited_owner.filter(|_| !has_live_owner));
        let keeps: BTreeSet<u32> = members.iter().filter_map(kept_by).collect();
        let summary = JobSummary {
            job: (&key).into(),
            id: key.id(),
            whereabouts: Whereabouts::default(),
            basis: tracking.view().basis(Selector::Job(mark)),
            owner: seen.owner_state(),
            owner_pids: owners.take(MAX_PIDS).map(|owner| owner.pid).collect(),
            orphaned,
            orphaned_since: (job.disowned_at.filter(|_| orphaned))
                .map(|at| clock.format(at.nanos())),
            started: clock.format(job.began.min(members.first()?.id.start)),
            processes: members.len(),
            outside: seen.outside(),
            kept: members.iter().filter_map(kept_by).count(),
            kept_by: keeps.into_iter().take(MAX_PIDS).collect(),
            label: String::new(),
            place: Place::default(),
            usage: Usage::default(),
            totals: JobTotals::default(),
        };
        Some(Self {
            mark,
            account: tracking.account(mark, caller.rights.sandbox),
            summary,
            unkept: (members
                .iter()
                .filter(|one| kept_by(one).is_none())
                .map(|one| one.id))
            .collect(),
            members,
        })
    }

    /// The oldest unkept member that listens or has started another, and that does not only sleep.
    fn most_telling(&self, usage: &HashMap<ProcessId, Option<Usage>>) -> Option<&Process> {
        let parents: HashSet<ProcessId> = self.members.iter().map(|one| one.parent).collect();
        self.members.iter().min_by_key(|one| {
            let listens = matches!(usage.get(&one.id), Some(Some(it)) if !it.ports.is_empty());
            let is_kept = self.unkept.binary_search(&one.id).is_err();
            let is_minor = !listens && !parents.contains(&one.id);
            (is_kept, one.comm.bytes() == b"sleep", is_minor)
        })
    }
}
