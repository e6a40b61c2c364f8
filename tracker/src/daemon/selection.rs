//! From the selectors of a request to the processes that they mean.

use tracker_common::{Entry, MarkId, ProcessId};

use super::{Caller, Service};
use crate::engine::job_key;
use crate::index::{Index, Process};
use crate::model::{BootTime, Doubt, JobKey, cgroup};
use crate::protocol::{JobLabel, JobName, RpcError, Selection};
use crate::source::{self, Tracking, TrackingGuard};

const MAX_PATH_BYTES: usize = 4096;
/// What an error lists for an ambiguous id.
const MAX_CANDIDATES: usize = 10;

/// A job as a request names it. With no uid, the caller's own marks decide whose it is.
pub struct NamedJob {
    pub name: String,
    pub value: Vec<u8>,
    pub uid: Option<u32>,
}

impl NamedJob {
    pub fn new(job: &JobName, uid: Option<u32>) -> Self {
        let (name, value) = (job.name.to_string(), job.value.as_bytes().into());
        Self { name, value, uid }
    }
}

#[derive(Default)]
pub struct Selected {
    pub mark: Option<MarkId>,
    /// `None` also if the caller may see no such process, which selects nothing.
    pub root: Option<ProcessId>,
    /// With those below it.
    pub cgroup: Option<String>,
    /// What is left of those after a search, oldest first.
    pub(super) found: Option<Vec<ProcessId>>,
    /// The answer reflects all that had finished by then.
    pub at: BootTime,
    /// A process that the caller may not see holds the port, or is in the cgroup.
    pub withheld: bool,
    /// The members of the job that count, although they are outside the caller's sandbox.
    pub outside: usize,
    /// Why the search may have missed processes.
    pub doubt: Option<Doubt>,
}

impl Selected {
    /// In no order, and whether or not the caller may see them.
    pub fn processes<'a>(&self, index: &'a Index) -> Vec<&'a Process> {
        let is_member = |one: &&Process| self.mark.is_none_or(|mark| one.carried(mark).is_some());
        let mut found: Vec<_> = match (&self.found, self.root, self.mark, &self.cgroup) {
            (Some(ids), ..) => return ids.iter().filter_map(|&id| index.get(id)).collect(),
            (_, Some(root), ..) => index.subtree(root).filter(is_member).collect(),
            (_, _, Some(mark), _) => index.members(mark).collect(),
            (.., Some(path)) => return index.under_cgroup(path).collect(),
            _ => index.processes().collect(),
        };
        if let Some(root) = &self.cgroup {
            found.retain(|one| {
                index
                    .cgroup_path(one)
                    .is_some_and(|it| cgroup::is_within(it, root))
            });
        }
        found
    }
}

impl Service {
    /// The job of `marker` or `job`, if either is given.
    pub async fn named_job(
        &self,
        caller: Caller,
        selection: &Selection,
    ) -> Result<Option<NamedJob>, RpcError> {
        caller.check_uid(selection.uid)?;
        Ok(match (&selection.marker, &selection.job) {
            (None, None) => None,
            (Some(_), Some(_)) => return Err(RpcError::params("give marker or job, not both")),
            (Some(job), None) => Some(NamedJob::new(job, selection.uid)),
            (None, Some(id)) => {
                let JobKey { name, value, uid } =
                    self.job_with_id(caller, id, selection.uid).await?;
                let uid = Some(uid);
                Some(NamedJob { name, value, uid })
            }
        })
    }

    /// Jobs that have ended count while they are remembered, so a stale id cannot mean another.
    async fn job_with_id(
        &self,
        caller: Caller,
        id: &str,
        uid: Option<u32>,
    ) -> Result<JobKey, RpcError> {
        let tracking = self.tracking.current_with_assistants(caller.scope()).await;
        let marks = caller.jobs(&tracking.index).map(|(mark, _)| mark);
        let own = marks.filter(|&mark| uid.is_none_or(|uid| uid == mark.uid));
        let jobs = own.filter_map(|mark| job_key(&tracking, mark));
        let start = id.to_ascii_lowercase();
        let mut jobs =
            Vec::from_iter(jobs.filter(|job| !id.is_empty() && job.id().starts_with(&start)));
        if jobs.len() > 1 {
            let show = |job: &JobKey| format!("{} ({})", job.id(), JobLabel::from(job));
            return Err(ambiguous("jobs", id, jobs.iter().map(show)));
        }
        let unknown = || RpcError::params(format!("no job of yours has the id {id:.64}"));
        jobs.pop().ok_or_else(unknown)
    }

    /// The current index, and the job that the caller means in it.
    pub async fn find_job(
        &self,
        caller: Caller,
        job: &NamedJob,
    ) -> Result<(TrackingGuard, MarkId), RpcError> {
        let found = (self.engine).index_for(&job.name, &job.value, job.uid.unwrap_or(caller.uid()));
        let (tracking, own) = found.await?;
        let mark = caller.resolve_mark(&tracking.index, own, job.uid)?;
        Ok((tracking, mark))
    }

    /// The live process with this pid. Or else one that has exited and still has descendants, if it
    /// is certain that no other has had the pid since.
    pub fn find_root(&self, caller: Caller, tracking: &Tracking, pid: u32) -> Option<ProcessId> {
        let (index, view) = (&tracking.index, tracking.view());
        if index.by_pid(pid).is_some() {
            return self.visible(caller, index, pid).map(|root| root.id);
        }
        let id = index.exited_with_pid(pid)?;
        let exited = index.exited(id)?;
        let is_last = exited.at? > view.followed_since? && view.gap(None).is_none();
        (is_last && caller.speaks_for(exited.uid?)).then_some(id)
    }

    pub async fn select(
        &self,
        caller: Caller,
        selection: &Selection,
    ) -> Result<(TrackingGuard, Selected), RpcError> {
        check(selection)?;
        let at = source::now();
        let (mut tracking, mark) = match self.named_job(caller, selection).await? {
            Some(job) => {
                let (tracking, mark) = self.find_job(caller, &job).await?;
                (tracking, Some(mark))
            }
            None => (
                self.tracking.current_with_assistants(caller.scope()).await,
                None,
            ),
        };
        let root = (selection.under).map(|pid| self.find_root(caller, &tracking, pid));
        let job = mark.and_then(|mark| tracking.index.job_from(caller.rights.sandbox, mark));
        let mut selected = Selected {
            mark,
            outside: job
                .filter(|_| root.is_none())
                .map_or(0, |job| job.outside()),
            root: root.flatten(),
            found: (root == Some(None)).then(Vec::new),
            at,
            ..Selected::default()
        };
        if caller.rights.sandbox.is_some() {
            selected.doubt = tracking.placing.fault.clone();
        }
        if selection.names_a_cgroup() {
            tracking = (self.select_cgroup(caller, tracking, selection, &mut selected)).await?;
        }
        if !selection.needs_a_search() && (selection.uid.is_none() || mark.is_some()) {
            if selection.names_a_cgroup() {
                self.keep_visible(caller, &tracking.index, &mut selected);
            }
            return Ok((tracking, selected));
        }
        let tracking = self
            .search(caller, tracking, selection, &mut selected)
            .await;
        Ok((tracking, selected))
    }

    fn keep_visible(&self, caller: Caller, index: &Index, selected: &mut Selected) {
        let mut all = selected.processes(index);
        all.retain(|one| !one.has(Entry::KERNEL_THREAD));
        let is_visible = |one: &&&Process| {
            caller.may_see(one) && self.visible(caller, index, one.id.pid).is_some()
        };
        let mut found = Vec::from_iter(all.iter().filter(is_visible).map(|one| one.id));
        found.sort_unstable();
        // Members that are outside a sandbox are the job's to count.
        let counts = |one: &&&Process| selected.mark.is_none() || caller.rights.reaches(one);
        selected.withheld = found.len() < all.iter().filter(counts).count();
        selected.found = Some(found);
    }
}

/// For an id that several of `what` begin with.
pub(super) fn ambiguous(
    what: &str,
    id: &str,
    all: impl ExactSizeIterator<Item = String>,
) -> RpcError {
    let count = all.len();
    let listed = Vec::from_iter(all.take(MAX_CANDIDATES)).join(", ");
    let rest = if count > MAX_CANDIDATES {
        " and more"
    } else {
        ""
    };
    RpcError::params(format!(
        "the ids of {count} {what} begin with {id}: {listed}{rest}"
    ))
}

fn check(selection: &Selection) -> Result<(), RpcError> {
    let paths = selection
        .dir
        .iter()
        .chain(&selection.cgroup)
        .chain(selection.file.iter().map(|file| &file.path));
    let is_plain = |path: &String| {
        path.starts_with('/') && path.split('/').all(|name| !matches!(name, "." | ".."))
    };
    Err(RpcError::params(match selection {
        _ if paths.clone().any(|path| path.len() > MAX_PATH_BYTES) => {
            format!("a path has at most {MAX_PATH_BYTES} bytes")
        }
        Selection {
            dir: Some(path), ..
        } if !is_plain(path) => {
            format!("dir is an absolute path with no . or .. in it, and {path} is not")
        }
        Selection {
            cgroup: Some(path), ..
        } if !path.starts_with('/') => "cgroup is a v2 path, which begins with /".into(),
        Selection {
            cgroup: Some(path), ..
        } if path.split('/').any(|name| name == "..") => {
            format!("there is no v2 cgroup {path}: a cgroup's path has no .. in it")
        }
        Selection { port: Some(0), .. } => "a port is a number from 1 to 65535".into(),
        _ => return Ok(()),
    }))
}
