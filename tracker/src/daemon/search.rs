//! The selectors for which processes have to be read: a directory, a port, a file and a user.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tracker_common::{Entry, ProcessId};

use super::selection::Selected;
use super::{Caller, Service};
use crate::classify::origin::takes_in_orphans;
use crate::index::Process;
use crate::model::{Doubt, Left, Outcome, Reason};
use crate::protocol::{Selection, Verdict};
use crate::reap::Upward;
use crate::source::facts::fault_of;
use crate::source::{self, SharedTracking, TrackingGuard};

/// A process that forks and exits before it is read leaves what it held to its child. So each
/// further round reads the orphans that were born during the last.
const MAX_ROUNDS: usize = 8;

impl Service {
    /// Narrows `selected`.
    pub(super) async fn search(
        &self,
        caller: Caller,
        mut tracking: TrackingGuard,
        selection: &Selection,
        selected: &mut Selected,
    ) -> TrackingGuard {
        let shared = SharedTracking::of(&tracking);
        let user = selection.uid.filter(|_| selected.mark.is_none());
        let (mut found, mut searched) = (Vec::new(), HashSet::default());
        for round in 0.. {
            if selected.cgroup.is_some() && round > 0 {
                let fault = tracking.name_cgroups().err().map(Doubt::source);
                selected.doubt = selected.doubt.take().or(fault);
            }
            let index = &tracking.index;
            let is_new = |one: &&Process| {
                let may_be_an_orphan = one.has(Entry::SCANNED) || index.get(one.parent).is_none();
                (round == 0 || may_be_an_orphan && !searched.contains(&one.id))
                    && caller.may_see(one)
                    && !one.has(Entry::KERNEL_THREAD)
            };
            let all = Vec::from_iter(index.processes().filter(is_new).cloned());
            let mut left = selected.processes(index);
            left.retain(is_new);
            let mut left = Vec::from_iter(left.into_iter().cloned());
            // Each scan finds new processes on a busy host, and its basis says that it can miss some.
            if round > 0 && left.is_empty() || (round > 1 && !tracking.sees_every_birth()) {
                break;
            } else if round == MAX_ROUNDS {
                selected.doubt.get_or_insert(Doubt::PidHopper);
                break;
            }
            drop(tracking);
            searched.extend(all.iter().map(|one| one.id));
            if let Some(port) = selection.port {
                let found = self.facts.holders.of_port(&all, port, caller.pid).await;
                self.keep_holders((caller, &shared), found, &mut left, selected)
                    .await;
            }
            if let Some(file) = &selection.file {
                let found = self.facts.holders.of_file(&all, file.id()).await;
                self.keep_holders((caller, &shared), found, &mut left, selected)
                    .await;
            }
            let fault = self
                .narrow((caller, &shared), user, selection.dir.as_deref(), &mut left)
                .await;
            selected.doubt = selected.doubt.take().or(fault);
            found.extend(left.iter().map(|process| process.id));
            // A port shows by itself that a holder was missed.
            if selection.port.is_some() {
                tracking = shared.lock().await;
                break;
            }
            tracking = shared.current_for(caller.scope()).await;
        }
        found.sort_unstable();
        selected.found = Some(found);
        tracking
    }

    /// A reap follows what it was given, and a process can outrun it or be started anew. So a
    /// second search has the last word on `clean`.
    pub(super) async fn confirm_clean(
        &self,
        caller: Caller,
        selection: &Selection,
        verdict: &mut Verdict,
    ) {
        if verdict.outcome != Outcome::Clean {
            return;
        }
        // Its job or its first process can have been forgotten, and then nothing is left of it.
        let Ok((tracking, again)) = self.select(caller, selection).await else {
            return;
        };
        let excused = verdict.spared.iter().map(|left| (left.pid, left.reason));
        let (excused, index) = (HashMap::from_iter(excused), &tracking.index);
        let covers = |id: ProcessId| excused.get(&id.pid).filter(|&&it| it != Reason::Protected);
        let mut covered = Upward::new(index, covers);
        let mut left = again.found.unwrap_or_default();
        left.retain(|id| {
            id.pid != caller.pid && !excused.contains_key(&id.pid) && covered.nearest(*id).is_none()
        });
        let left = left.iter().map(|id| Left::new(id.pid, Reason::Running));
        verdict.add_survivors(
            left.chain(again.withheld.then(|| Left::withheld(caller.rights)))
                .collect(),
        );
        if let Some(doubt) = again.doubt.filter(|_| verdict.outcome == Outcome::Clean) {
            verdict.outcome = Outcome::Unknown;
            verdict.add_remark(doubt.to_string());
        }
    }

    /// Leaves in `left` the holders that the caller may see, and their descendants.
    async fn keep_holders(
        &self,
        (caller, shared): (Caller, &SharedTracking),
        found: source::holders::FoundHolders,
        left: &mut Vec<Process>,
        selected: &mut Selected,
    ) {
        let tracking = shared.lock().await;
        let (index, mut wanted) = (&tracking.index, HashSet::default());
        let own = caller.process(index).map(|process| process.id);
        let above = own.into_iter().flat_map(|id| index.ancestors(id));
        let above: HashSet<ProcessId> = above.map(|ancestor| ancestor.id).collect();
        let mut holders = found.holders;
        holders.sort_unstable_by_key(|holder| holder.id);
        for Process { id, comm, .. } in holders {
            if self.visible(caller, index, id.pid).is_none() {
                // A file's other holders are not the caller's to learn of.
                selected.withheld |= found.is_public && index.get(id).is_some();
            } else if caller.is_init(id.pid) || above.contains(&id) || takes_in_orphans(comm) {
                // It holds things for others, and stopping all that it has started frees nothing.
                wanted.insert(id);
            } else if !wanted.contains(&id) {
                wanted.extend(index.subtree(id).map(|process| process.id));
            }
        }
        left.retain(|process| wanted.contains(&process.id));
        selected.withheld |= found.has_others;
        selected.doubt = selected.doubt.take().or(found.fault.map(Doubt::source));
    }

    /// Leaves those that the caller may see, that are the user's and that are in the directory.
    /// Returns why there may be more.
    async fn narrow(
        &self,
        (caller, shared): (Caller, &SharedTracking),
        user: Option<u32>,
        directory: Option<&str>,
        left: &mut Vec<Process>,
    ) -> Option<Doubt> {
        let facts = self.facts.try_of(left, Duration::ZERO).await;
        let (fault, config) = (
            facts.iter().find_map(fault_of).map(Doubt::source),
            self.config(),
        );
        let (tracking, mut facts, mut places) = (shared.lock().await, facts.iter(), Vec::new());
        left.retain(|process| {
            let is_wanted = |uid| caller.sees(process, uid) && user.is_none_or(|user| user == uid);
            let fact = facts.next().and_then(|fact| fact.as_ref().ok());
            let Some(details) = fact
                .map(|fact| &fact.details)
                .filter(|it| is_wanted(it.uid))
            else {
                return false;
            };
            let launch = tracking.index.launch(process.id).map(AsRef::as_ref);
            let then = caller.start_directory(process.id, launch, details);
            let own = then
                .into_iter()
                .chain(then.and(details.directory.as_deref()));
            // It hosts work from anywhere, and a reap that left it would leave all of that.
            let is_a_host = || {
                caller.is_init(process.id.pid)
                    || fact
                        .and_then(|it| it.server(&config.servers))
                        .is_some_and(|it| it.hosts.is_some())
            };
            let inside =
                own.filter(|place| directory.is_some_and(|it| is_below(place, it)) && !is_a_host());
            places.extend(inside.map(|place| (process.clone(), place.into())));
            true
        });
        drop(tracking);
        if directory.is_none() {
            return fault;
        }
        let found = self.facts.holders.sharing_paths(places, caller.pid).await;
        *left = found.holders;
        fault.or(found.fault.map(Doubt::source))
    }
}

fn is_below(place: &[u8], directory: &str) -> bool {
    use std::os::unix::ffi::OsStrExt;
    std::path::Path::new(std::ffi::OsStr::from_bytes(place)).starts_with(directory)
}
