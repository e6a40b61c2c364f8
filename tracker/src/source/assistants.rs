//! Makes each running assistant a job of its own. No variable says that a process is one, so its
//! program is read soon after its exec, and the mark is then given to it and to what it has started.

use std::io::ErrorKind;
use std::sync::Arc;

use foldhash::HashMap;
use tracker_common::{Doubts, Entry, MarkId, NANOS_PER_TICK, ProcessId};

use super::Tracking;
use crate::classify::invocation::{Invocation, Target};
use crate::classify::origin::runs_a_command_line;
use crate::classify::server::{self, Hosted};
use crate::config::{ASSISTANT_MARKER, Config, assistant_of};
use crate::index::{Adoption, Change, Direction, Event, Index, Process};
use crate::model::{BootTime, Details, Launch};

/// Between requests, a process is read only once it is this old. Most have exited by then.
#[cfg(target_os = "linux")]
const SHORT_LIFE: std::time::Duration = std::time::Duration::from_millis(30);
/// The same for one that was launched as neither an assistant nor a server, such as a compiler.
#[cfg(target_os = "linux")]
const LONG_LIFE: std::time::Duration = std::time::Duration::from_secs(2);
/// Between requests, so many are read before the index is unlocked.
#[cfg(target_os = "linux")]
const BATCH: usize = 512;

#[derive(Default)]
pub struct Assistants {
    /// With none, nobody asks for assistants.
    config: Option<Arc<Config>>,
    /// The processes whose program has not been read.
    unread: HashMap<ProcessId, Unread>,
}

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
struct Unread {
    since: BootTime,
    /// By its launch, once that has been looked at.
    is_unlikely: Option<bool>,
}

impl Assistants {
    /// New rules may know other programs, so every process is read again.
    pub fn configure(&mut self, config: Arc<Config>, index: &Index) {
        self.config = Some(config);
        for process in index.processes() {
            self.note(&Change::Fork, process, BootTime::default());
        }
    }

    pub fn note(&mut self, change: &Change, process: &Process, now: BootTime) {
        let is_known_fork = process.execs == 0 && !process.has(Entry::SCANNED);
        let has_news = match change {
            Change::Exit(_) | Change::Move => false,
            Change::Fork | Change::Exec | Change::Rename => {
                !is_known_fork || process.comm.is_empty()
            }
        };
        if has_news && self.config.is_some() && !process.has(Entry::KERNEL_THREAD) {
            let since = self.unread.get(&process.id).map_or(now, |it| it.since);
            let is_unlikely = None;
            self.unread
                .insert(process.id, Unread { since, is_unlikely });
        }
    }

    /// One that has exited matters only while it has descendants.
    pub fn forget_ended(&mut self, index: &Index) {
        (self.unread).retain(|&id, _| index.get(id).is_some() || index.exited(id).is_some());
    }
}

impl Tracking {
    /// Reads every process that may have become an assistant. An answer about them needs this.
    pub async fn find_assistants(&mut self) {
        let ids = Vec::from_iter(self.assistants.unread.keys().copied());
        self.examine(ids).await;
    }

    /// The same at leisure. Returns whether any is left for the next call.
    #[cfg(target_os = "linux")]
    pub async fn find_some_assistants(&mut self) -> bool {
        let (Assistants { config, unread }, now) = (&mut self.assistants, super::now());
        let is_unlikely = |id| {
            let launched = config.as_ref().zip(as_launched(&self.index, id));
            launched.is_some_and(|(config, details)| {
                session_kind(config, &details).is_none()
                    && server::named(&config.servers, &details).is_none()
            })
        };
        let ripe = unread.iter_mut().filter_map(|(&id, one)| {
            let is_ripe = one.since + LONG_LIFE <= now
                || (one.since + SHORT_LIFE <= now
                    && !*one.is_unlikely.get_or_insert_with(|| is_unlikely(id)));
            is_ripe.then_some(id)
        });
        let mut ids = Vec::from_iter(ripe);
        // A wrapper has to come before the program that it runs.
        ids.sort_unstable();
        ids.truncate(BATCH);
        let has_more = ids.len() < unread.len();
        self.examine(ids).await;
        has_more
    }

    async fn examine(&mut self, mut ids: Vec<ProcessId>) {
        let Some(config) = self.assistants.config.clone().filter(|_| !ids.is_empty()) else {
            return;
        };
        ids.sort_unstable();
        let pids = Vec::from_iter(ids.iter().map(|id| id.pid));
        let readings = self.observer().details(&pids).await;
        for (id, reading) in ids.into_iter().zip(readings) {
            let details = match reading {
                Ok((found, details)) if found.matches(id) => Some(details),
                Ok(_) => None,
                Err(error) => match error.kind() {
                    ErrorKind::NotFound | ErrorKind::PermissionDenied => None,
                    _ => continue,
                },
            };
            self.assistants.unread.remove(&id);
            // One that is on its way out shows no command line.
            let details = details.filter(|details| !details.command.is_empty());
            let Some(details) = details.or_else(|| as_launched(&self.index, id)) else {
                continue;
            };
            let comm = details.comm;
            self.index.apply(Event::Named { id, comm });
            self.remember_terminal(id, &details);
            let (kind, marks) = (session_kind(&config, &details), self.assistants_marks(id));
            if kind.is_none() && marks.is_empty() {
                continue;
            }
            match (server::named(&config.servers, &details), kind) {
                (None, Some(kind)) => self.make_a_job(id, &kind, details.uid, &marks),
                // It runs other sessions too, whose processes are not those of whoever started it.
                (Some(server), _) if server.hosts == Some(Hosted::Sessions) => {
                    marks.into_iter().for_each(|mark| self.take_out(mark, id));
                }
                _ => {}
            }
        }
    }

    fn assistants_marks(&self, id: ProcessId) -> Vec<MarkId> {
        let carried = self
            .index
            .get(id)
            .into_iter()
            .flat_map(|one| one.marks.iter());
        let marks = carried.map(|carried| carried.mark);
        marks
            .filter(|&mark| self.markers().is_named(mark, ASSISTANT_MARKER))
            .collect()
    }

    fn make_a_job(&mut self, id: ProcessId, kind: &str, uid: u32, marks: &[MarkId]) {
        let own = format!("{kind}:{}:{}", id.pid, id.start / NANOS_PER_TICK);
        let Some(fresh) = self.markers().mark(ASSISTANT_MARKER, own.as_bytes(), uid) else {
            return;
        };
        let index = &self.index;
        if marks.iter().any(|&mark| has_owned(index, mark, id)) {
            return;
        }
        // A wrapper and the program that it runs are one assistant, which lives while either does.
        let wrapper = wrapper_of(index, id).and_then(|wrapper| {
            marks.iter().find_map(|&mark| {
                let value = str::from_utf8(index.job(mark)?.value.as_deref()?).ok()?;
                let is_the_same = assistant_of(ASSISTANT_MARKER, value) == Some(kind);
                (is_the_same && has_owned(index, mark, wrapper)).then(|| (mark, value.to_owned()))
            })
        });
        let (mark, value) = wrapper.unwrap_or((fresh, own));
        let is_last = |launch: &&Launch| {
            index
                .get(id)
                .is_none_or(|it| Some(it.execs) == launch.execs)
        };
        // What a shell started before it became the assistant is not the assistant's.
        let since = own_launch(index, id)
            .filter(is_last)
            .map(|launch| launch.at);
        let is_blind = since.is_none() && index.subtree(id).any(|one| one.id != id);
        let adoption = Adoption {
            mark,
            root: id,
            direction: Direction::In,
            since: since.unwrap_or_default(),
        };
        self.adopt(adoption, value.as_bytes(), |_| true);
        if is_blind {
            let (value, began, doubts) = (None, id.start, Doubts::SCANNED);
            self.index.apply(Event::Marked {
                mark,
                value,
                began,
                doubts,
            });
            self.absorb_effects();
        }
    }

    /// Once a terminal's first process has exited, nothing else would show that it was one.
    fn remember_terminal(&mut self, id: ProcessId, details: &Details) {
        if details.terminal.is_some()
            && own_launch(&self.index, id).is_none()
            && super::session_of(id.pid).is_ok_and(|leader| leader == id.pid)
        {
            self.index.apply(Event::Launched(Launch {
                by: id,
                at: BootTime::of_birth(id),
                execs: None,
                follows_a_shell: false,
                uid: details.uid,
                command: Box::default(),
                is_command_cut: false,
                directory: None,
                terminal: details.terminal,
            }));
        }
    }
}

fn own_launch(index: &Index, id: ProcessId) -> Option<&Launch> {
    index
        .launch(id)
        .map(AsRef::as_ref)
        .filter(|launch| launch.by == id)
}

/// The process that may have run this one as itself. What runs through a shell is a tool, unless a
/// launcher such as `npx` is behind that shell.
fn wrapper_of(index: &Index, id: ProcessId) -> Option<ProcessId> {
    let mut above = index.ancestors(id).map(|ancestor| ancestor.id);
    let parent = above.next()?;
    let caller = match (own_launch(index, id), own_launch(index, parent)) {
        (_, Some(launch)) if runs_a_command_line(&launch.argv()) => above.next()?,
        (Some(launch), _) if launch.follows_a_shell => parent,
        _ => return Some(parent),
    };
    let launcher = Invocation::new(&own_launch(index, caller)?.argv());
    matches!(launcher.target(), Some(Target::Package(_))).then_some(caller)
}

fn has_owned(index: &Index, mark: MarkId, id: ProcessId) -> bool {
    index
        .job(mark)
        .is_some_and(|job| job.launchers().chain(job.exited_owner).any(|one| one == id))
}

/// What the probes have told of a process that can no longer be read.
fn as_launched(index: &Index, id: ProcessId) -> Option<Details> {
    let launch = own_launch(index, id)?;
    Some(Details {
        uid: launch.uid,
        comm: index.comm_of(id),
        command: launch.command.clone(),
        ..Details::default()
    })
}

/// `None` for an assistant's helpers, and for its forks.
fn session_kind(config: &Config, details: &Details) -> Option<Arc<str>> {
    let executable = details.executable.as_deref().unwrap_or_default();
    let invocation = Invocation::new(&details.argv());
    let kind = (config.assistants()).session(details.comm.bytes(), executable, &invocation)?;
    (!details.is_mere_fork).then_some(kind)
}
