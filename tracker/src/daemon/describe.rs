//! How any method shows a process.

use std::sync::Arc;

use super::sight::Sight;
use super::{Caller, Service};
use crate::engine::job_key;
use crate::index::Process;
use crate::model::{Details, Launch};
use crate::protocol::time::WallClock;
use crate::protocol::{MarkInfo, ProcessInfo, Whereabouts};
use crate::reap::leaks::Panes;
use crate::source::facts::{FRESH, Fact, fault_of};
use crate::source::{Extent, Tracking, platform};
use tracker_common::{Carried, Entry, FOREVER, NANOS_PER_TENTH, ProcessId};

/// What the index knows of some processes, copied so that its lock can be let go.
#[derive(Default)]
pub struct Excerpt {
    pub processes: Vec<Process>,
    context: Vec<Context>,
}

/// What the index knows around one process.
struct Context {
    /// With their uids.
    marks: Arc<[(u32, MarkInfo)]>,
    parent_lives: bool,
    launch: Option<Arc<Launch>>,
    pane_pid: Option<u32>,
}

/// A process that the caller may see.
pub struct Described {
    pub process: Process,
    /// `None` if it has gone since the excerpt, or cannot be read.
    pub fact: Option<Arc<Fact>>,
    /// Why it cannot be read.
    pub fault: Option<String>,
    pub info: ProcessInfo,
}

impl Excerpt {
    /// Leaves out at once what the caller certainly may not see.
    pub fn of<'a>(
        tracking: &Tracking,
        caller: Caller,
        processes: impl Iterator<Item = &'a Process>,
    ) -> Self {
        let (now, count) = (platform::uptime(), processes.size_hint().0);
        let mut excerpt = Self {
            processes: Vec::with_capacity(count),
            context: Vec::with_capacity(count),
        };
        let mut panes = Panes::new(&tracking.index);
        let describe =
            |carried: &Carried| Some((carried.mark.uid, mark_info(tracking, carried, now)?));
        for process in processes.filter(|process| caller.may_see(process)) {
            // The members of a job mostly follow each other, with the same marks.
            let marks = match excerpt.processes.last().zip(excerpt.context.last()) {
                Some((last, known)) if last.marks == process.marks => known.marks.clone(),
                _ => process.marks.iter().filter_map(describe).collect(),
            };
            excerpt.context.push(Context {
                marks,
                parent_lives: tracking.index.get(process.parent).is_some(),
                launch: tracking.index.launch(process.id).cloned(),
                pane_pid: panes.of(process.id),
            });
            excerpt.processes.push(process.clone());
        }
        excerpt
    }
}

/// `None` if the mark's marker is no longer configured.
pub fn mark_info(tracking: &Tracking, carried: &Carried, now: u64) -> Option<MarkInfo> {
    let value = tracking
        .index
        .job(carried.mark)
        .and_then(|job| job.value.as_deref())
        .unwrap_or_default();
    let kept = carried.is_kept(now);
    Some(MarkInfo {
        name: tracking.markers().name(carried.mark)?.clone(),
        value: String::from_utf8_lossy(value).into(),
        id: job_key(tracking, carried.mark).map(|job| job.id()),
        kept,
        kept_by: kept.then(|| carried.kept_by()),
        kept_until: (kept && carried.kept_until != FOREVER)
            .then(|| WallClock::now().format(u64::from(carried.kept_until) * NANOS_PER_TENTH)),
    })
}

impl Caller {
    /// Nobody learns another user's directory.
    pub(super) fn start_directory<'a>(
        self,
        id: ProcessId,
        launch: Option<&'a Launch>,
        details: &'a Details,
    ) -> Option<&'a [u8]> {
        let launch = launch.filter(|launch| self.speaks_for(launch.uid));
        Launch::start_directory(launch, id, details).filter(|_| self.speaks_for(details.uid))
    }
}

impl Service {
    pub async fn add_usage(&self, described: &mut [Described]) {
        let processes = described.iter().map(|one| &one.process);
        let usage = self.facts.usage.read(Extent::LISTING, processes).await;
        for (one, usage) in described.iter_mut().zip(usage) {
            one.info.usage = usage;
        }
    }

    /// Adds the facts that the index does not hold, and drops what the caller may not see.
    pub async fn describe(&self, sight: &Sight<'_>, excerpt: Excerpt) -> Vec<Described> {
        let (caller, Excerpt { processes, context }) = (sight.caller, excerpt);
        let mut facts = self.facts.try_of(&processes, FRESH).await;
        let mut reparented = false;
        for ((process, context), fact) in processes.iter().zip(&context).zip(&facts) {
            if !context.parent_lives
                && process.parent.pid != 0
                && fact
                    .as_ref()
                    .is_ok_and(|fact| fact.details.ppid == process.parent.pid)
            {
                self.facts.forget(process.id);
                reparented = true;
            }
        }
        if reparented {
            facts = self.facts.try_of(&processes, FRESH).await;
        }
        let (clock, mut visible) = (WallClock::now(), Vec::with_capacity(processes.len()));
        let described = processes.into_iter().zip(context).zip(facts).filter_map(
            |((process, context), fact)| {
                let (fault, fact) = (fault_of(&fact).map(ToString::to_string), fact.ok());
                let details = fact.as_ref().map(|fact| &fact.details);
                let uid = details.map_or(process.uid, |details| details.uid);
                if !caller.sees(&process, uid) {
                    return None;
                }
                let launch = context.launch.as_deref();
                let directory =
                    details.and_then(|it| caller.start_directory(process.id, launch, it));
                let marks = context
                    .marks
                    .iter()
                    .filter_map(|(owner, mark)| caller.shown_mark(mark.clone(), *owner, uid));
                let info = ProcessInfo {
                    pid: process.id.pid,
                    ppid: details.map_or(process.parent.pid, |details| details.ppid),
                    uid,
                    whereabouts: Whereabouts {
                        user: self.facts.user_names.of(uid),
                        directory: directory.map(|path| String::from_utf8_lossy(path).into()),
                        pane_pid: context.pane_pid,
                    },
                    comm: details
                        .map_or(&process.comm, |details| &details.comm)
                        .text()
                        .into(),
                    command: fact
                        .as_ref()
                        .and_then(|fact| sight.command(fact))
                        .unwrap_or_default(),
                    started: match details.and_then(|details| details.started) {
                        Some(time) => humantime::format_rfc3339_millis(time).to_string(),
                        None => clock.format(process.id.start),
                    },
                    cgroup: details.and_then(|details| details.cgroup.clone()),
                    marks: marks.collect(),
                    value_too_long: process.has(Entry::LONG_VALUE),
                    usage: None,
                };
                Some(Described {
                    process,
                    fact,
                    fault,
                    info,
                })
            },
        );
        visible.extend(described);
        visible
    }
}
