//! Where a process was started from.
//!
//! Marks and ancestry by birth tell it. Where ancestry is lost, as for a process older than the
//! daemon, its session, cgroup, login uid and terminal still give signs.

use foldhash::HashSet;
use tracker_common::{Entry, MarkId, ProcessId};

use super::signs::Signs;
use crate::classify::origin::opened_by;
use crate::config::{ASSISTANT_MARKER, Markers};
use crate::index::{Index, OwnerState};
use crate::model::{BootTime, Comm, Details, OriginKind, Process};
use crate::reap::Upward;
use crate::reap::{Evidence, Step, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Job(MarkId),
    /// A pane, terminal, login or cron run: its name, and its first process if that is known.
    Session(OriginKind, Comm, Option<ProcessId>),
}

#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub source: Source,
    /// `None` if that cannot be told.
    pub ended: Option<bool>,
    pub ended_at: Option<BootTime>,
    /// The nearest of several origins is the one that began last.
    began: u64,
}

impl Origin {
    /// Its first process. A scan can know that by a session, where ancestry does not show it.
    pub fn open_tmux_pane(&self) -> Option<u32> {
        match (self.source, self.ended) {
            (Source::Session(_, name, first), Some(false)) if name.bytes() == b"tmux" => {
                Some(first?.pid)
            }
            _ => None,
        }
    }

    /// One of which only signs are left.
    pub(super) fn by_signs(kind: OriginKind, name: Comm, ended: Option<bool>) -> Self {
        Self {
            source: Source::Session(kind, name, None),
            ended,
            ended_at: None,
            began: 0,
        }
    }
}

type Search<'a, T> = Upward<'a, T, Box<dyn Fn(ProcessId) -> Option<T> + 'a>>;

/// Finds the tmux panes of many processes, and visits each ancestor once.
pub struct Panes<'a>(
    &'a Index,
    Search<'a, (ProcessId, (OriginKind, &'static str))>,
);

impl<'a> Panes<'a> {
    pub fn new(index: &'a Index) -> Self {
        Self(index, openings(index))
    }

    /// The pane's first process, while that lives.
    pub fn of(&mut self, id: ProcessId) -> Option<u32> {
        let (first, (_, name)) = self.1.nearest(id)?;
        (name == "tmux" && self.0.get(first).is_some()).then_some(first.pid)
    }
}

/// Finds the first process of a pane, login or cron run.
fn openings(index: &Index) -> Search<'_, (ProcessId, (OriginKind, &'static str))> {
    let opening = move |id| {
        let opened = opened_by(index.comm_of(index.ancestors(id).next()?.id))?;
        opened_by(index.comm_of(id))
            .is_none()
            .then_some((id, opened))
    };
    Upward::new(index, Box::new(opening))
}

fn led_terminal(index: &Index, id: ProcessId) -> Option<Comm> {
    index.launch(id).filter(|launch| launch.by == id)?.terminal
}

pub(super) struct Origins<'a> {
    view: &'a View<'a>,
    markers: &'a Markers,
    signs: Signs<'a>,
    openings: Search<'a, (ProcessId, (OriginKind, &'static str))>,
    terminals: Search<'a, (ProcessId, Comm)>,
    living: Search<'a, ProcessId>,
}

impl<'a> Origins<'a> {
    pub fn new(view: &'a View, markers: &'a Markers, orphans: &'a HashSet<ProcessId>) -> Self {
        let index = view.index;
        let terminal = |id| Some((id, led_terminal(index, id)?));
        Self {
            view,
            markers,
            signs: Signs::new(index, orphans),
            openings: openings(index),
            terminals: Upward::new(index, Box::new(terminal)),
            living: Upward::new(index, Box::new(|id| Some(index.get(id)?.id))),
        }
    }

    /// The live ancestor from which alone the orphan could have an origin. Most orphans are a
    /// service's or a container's, and this spares reading each of them.
    pub fn only_source(&self, process: &Process) -> Option<ProcessId> {
        let index = self.view.index;
        // One of ours may supervise another orphan.
        let is_ours = process.comm.bytes() == env!("CARGO_PKG_NAME").as_bytes();
        if is_ours || process.has(Entry::SCANNED) || self.job(process).is_some() {
            return None;
        }
        for up in index.ancestors(process.id) {
            match up.exited {
                None => return Some(up.id),
                Some(exited) if opened_by(exited.comm).is_some() => break,
                Some(_) if led_terminal(index, up.id).is_some() => break,
                Some(_) => {}
            }
        }
        None
    }

    /// Whether an orphan may have an origin by its descent from this process.
    pub fn passes_one_on(&mut self, id: ProcessId, evidence: &mut Evidence) -> Step<bool> {
        let Some(living) = self.view.index.get(id) else {
            return Ok(true);
        };
        Ok(
            match evidence.programs.value(living.id)?.map(|it| &it.details) {
                _ if opened_by(living.comm).is_some() => true,
                Some(details) if details.is_init => false,
                Some(details) if details.terminal.is_none() => {
                    self.of(living, &details.clone(), evidence)?.is_some()
                }
                _ => true,
            },
        )
    }

    /// The nearest origin of a process that has these details.
    pub fn of(
        &mut self,
        process: &Process,
        details: &Details,
        evidence: &mut Evidence,
    ) -> Step<Option<Origin>> {
        let container = self.container_of(process, details, evidence)?;
        let is_inside = |origin: &Origin| match (origin.source, container) {
            (Source::Session(.., Some(first)), Some(init)) => first.start > init.start,
            (_, init) => init.is_none(),
        };
        let (job, opened) = (self.job(process), self.opened(process.id));
        let nearest = job.into_iter().chain(opened.filter(is_inside));
        if let Some(origin) = nearest.max_by_key(|origin| origin.began) {
            return Ok(Some(origin));
        }
        // Assistants and `sudo` give each command a terminal, so that counts only by itself.
        let terminal = self.terminal(process, evidence)?.filter(is_inside);
        match terminal {
            None if container.is_none() => self.signs.origin(process, details, evidence),
            terminal => Ok(terminal),
        }
    }

    /// The first process of the container that an orphan is in, which has taken it in.
    fn container_of(
        &self,
        process: &Process,
        details: &Details,
        evidence: &mut Evidence,
    ) -> Step<Option<ProcessId>> {
        let parent = self.view.index.by_pid(details.ppid);
        let Some(parent) = parent.filter(|parent| parent.id.pid != 1 && !details.is_init) else {
            return Ok(details.is_init.then_some(process.id));
        };
        let program = evidence.programs.value(parent.id)?;
        Ok(program.filter(|it| it.details.is_init).map(|_| parent.id))
    }

    fn job(&self, process: &Process) -> Option<Origin> {
        let origin = |mark: MarkId| {
            let (job, name) = self.view.index.job(mark).zip(self.markers.name(mark))?;
            if job.launchers().any(|id| id == process.id) {
                return None;
            }
            let ended = match job.owner_state() {
                _ if job.live_owners().len() > 0 => Some(false),
                _ if job.doubts.ownerless != 0 => None,
                OwnerState::Exited => Some(job.is_abandoned(self.view.now)),
                // Every assistant that runs is found, whenever it began.
                _ => (&**name == ASSISTANT_MARKER).then_some(true),
            };
            Some(Origin {
                source: Source::Job(mark),
                ended,
                ended_at: job.disowned_at.filter(|_| ended == Some(true)),
                began: job.began,
            })
        };
        let origins = process.marks.iter().filter_map(|one| origin(one.mark));
        origins.max_by_key(|origin| origin.began)
    }

    fn opened(&mut self, id: ProcessId) -> Option<Origin> {
        let (first, (kind, name)) = self.openings.nearest(id)?;
        let opener = self.view.index.ancestors(first).next()?.id;
        Some(self.session(kind, Comm::new(name.as_bytes()), &[first, opener]))
    }

    /// One that lasts for as long as all of `needed` do. The first of them is its own.
    fn session(&self, kind: OriginKind, name: Comm, needed: &[ProcessId]) -> Origin {
        let index = self.view.index;
        let exits = needed.iter().filter_map(|&id| index.exited(id)?.at);
        Origin {
            source: Source::Session(kind, name, needed.first().copied()),
            ended: Some(needed.iter().any(|&id| index.get(id).is_none())),
            ended_at: exits.min(),
            began: needed.first().map_or(0, |first| first.start),
        }
    }

    /// One that is still open if there is any, and else the outermost.
    fn terminal(&mut self, process: &Process, evidence: &mut Evidence) -> Step<Option<Origin>> {
        let index = self.view.index;
        let above = |id| index.ancestors(id).next().map(|parent| parent.id);
        let living = above(process.id).and_then(|parent| self.living.nearest(parent));
        for id in std::iter::once(process.id).chain(living) {
            let leader = evidence
                .sessions
                .value(id)?
                .and_then(|&pid| index.by_pid(pid));
            let Some(leader) = leader.filter(|it| it.id != process.id && it.id.pid != 1) else {
                continue;
            };
            let name = (evidence.programs.value(leader.id)?).and_then(|it| it.details.terminal);
            let open = name.map(|name| self.session(OriginKind::Terminal, name, &[leader.id]));
            if let Some(origin) = self.opened(leader.id).or(open) {
                return Ok(Some(origin));
            }
        }
        let (mut found, mut next) = (None, above(process.id));
        while let Some((leader, name)) = next.and_then(|id| self.terminals.nearest(id)) {
            found = Some(self.session(OriginKind::Terminal, name, &[leader]));
            next = above(leader).filter(|_| index.get(leader).is_none());
        }
        Ok(found)
    }
}
