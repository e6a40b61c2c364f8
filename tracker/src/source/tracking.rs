//! A source together with the index that it feeds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use tokio::sync::{Mutex, OwnedMutexGuard, broadcast, watch};

use super::assistants::Assistants;
use super::owners::{self, Owners};
use super::placing::Placing;
use super::platform::Table;
use super::random_secret;
use super::scanner::{Observer, PATIENCE, Scanner, Subreaper};
use super::{Gap, platform};
use crate::config::{Config, Markers};
use crate::index::{Adoption, Change, Direction, Effect, Event, Index, Process};
use crate::model::{BootTime, Doubt};
use crate::reap::View;
use crate::reap::schedule::EXIT_POLL;
use tracker_common::{Doubts, MarkId, Ownership, ProcessId};

/// How far a subscriber may fall behind before it is told that it has missed events.
const SUBSCRIBER_BACKLOG: usize = 4096;
/// Exited members are checked, and those that are really gone dropped, when there are this many.
const CLOSING_BATCH: usize = 256;

pub enum Source {
    #[cfg(target_os = "linux")]
    Probes(Box<super::ebpf::Probes>),
    Scanner(Box<Scanner>),
}

impl Source {
    fn observer(&self) -> &Observer {
        match self {
            #[cfg(target_os = "linux")]
            Self::Probes(probes) => &probes.observer,
            Self::Scanner(scanner) => &scanner.observer,
        }
    }
}

/// What the index has been told since the daemon started.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub forks: u64,
    pub execs: u64,
    pub exits: u64,
}

/// One change to one process, as subscribers get it.
pub type Notice = Arc<(Change, Process)>;

pub struct Tracking {
    pub source: Source,
    pub index: Index,
    pub totals: Totals,
    owners: Owners,
    pub(super) assistants: Assistants,
    pub placing: Placing,
    /// Members whose exit has been reported, and whose files may still be open.
    closing: Vec<Process>,
    closing_checked: usize,
    subscribers: Option<broadcast::Sender<Notice>>,
    changes: watch::Sender<()>,
    /// When the last scan began.
    scanned_at: u64,
}

/// Whoever holds the lock is the one task that writes the index.
#[derive(Clone)]
pub struct SharedTracking(Arc<Mutex<Tracking>>);

pub type TrackingGuard = OwnedMutexGuard<Tracking>;

impl SharedTracking {
    pub fn new(tracking: Tracking) -> Self {
        Self(Arc::new(Mutex::new(tracking)))
    }

    pub fn of(guard: &TrackingGuard) -> Self {
        Self(OwnedMutexGuard::mutex(guard).clone())
    }

    /// The index as it is, which may be behind.
    pub async fn lock(&self) -> TrackingGuard {
        self.0.clone().lock_owned().await
    }

    /// The index, caught up with everything that finished before this call.
    pub async fn current(&self, focus: Option<MarkId>) -> TrackingGuard {
        self.current_as_of(super::now(), focus).await
    }

    /// The index, caught up with everything that had finished at `asked_at`.
    pub async fn current_as_of(&self, asked_at: BootTime, focus: Option<MarkId>) -> TrackingGuard {
        self.caught_up(asked_at, focus, focus.map(|mark| mark.uid))
            .await
    }

    /// The same for an answer that only the gaps of this user concern, or with `None` of anybody.
    pub async fn current_for(&self, uid: Option<u32>) -> TrackingGuard {
        self.caught_up(super::now(), None, uid).await
    }

    /// The same, with the job of every assistant that had started by then.
    pub async fn current_with_assistants(&self, uid: Option<u32>) -> TrackingGuard {
        let mut tracking = self.current_for(uid).await;
        tracking.find_assistants().await;
        tracking
    }

    async fn caught_up(
        &self,
        mut asked_at: BootTime,
        focus: Option<MarkId>,
        uid: Option<u32>,
    ) -> TrackingGuard {
        let began = Instant::now();
        loop {
            let mut tracking = self.lock().await;
            // Requests that queued behind one scan share the next.
            if tracking.scanned_at <= asked_at.nanos() {
                tracking.catch_up(focus).await;
            }
            let slow = tracking.observer().awaited(uid);
            if slow.is_empty() || tracking.gap(uid).is_none() || began.elapsed() >= PATIENCE {
                return tracking;
            }
            let observer = tracking.observer().clone();
            drop(tracking);
            observer.await_readable(slow).await;
            asked_at = super::now();
        }
    }

    /// Waits for a process to exit. Returns its status as `wait` reports it, if the source tells.
    pub async fn await_exit(&self, id: ProcessId) -> Option<i32> {
        let mut tracking = self.lock().await;
        if !tracking.has_probes() {
            drop(tracking);
            while !platform::is_gone(id) {
                tokio::time::sleep(EXIT_POLL).await;
            }
            return None;
        }
        while tracking.index.get(id).is_some() {
            let mut changes = tracking.watch();
            drop(tracking);
            let _ = changes.changed().await;
            tracking = self.lock().await;
        }
        let deaths = tracking.index.deaths();
        deaths.latest(|it| it.of.process.id == id)?.exit.status
    }
}

impl Tracking {
    pub fn scanning(
        table: Arc<Table>,
        config: &Config,
        subreaper: Option<Subreaper>,
    ) -> anyhow::Result<Self> {
        let markers = Arc::new(Markers::of(config, random_secret()?)?);
        let scanner = Scanner::new(table, markers, subreaper);
        Ok(Self::new(Source::Scanner(scanner.into())))
    }

    pub fn new(source: Source) -> Self {
        Self {
            source,
            index: Index::default(),
            totals: Totals::default(),
            owners: Owners::default(),
            assistants: Assistants::default(),
            placing: Placing::default(),
            closing: Vec::new(),
            closing_checked: 0,
            subscribers: None,
            changes: watch::Sender::new(()),
            scanned_at: 0,
        }
    }

    /// Makes the index reflect every fork, exec and exit that has finished. `focus` is the job that
    /// the answer is about. [`Self::gap`] then says if that failed.
    pub async fn catch_up(&mut self, focus: Option<MarkId>) {
        match &mut self.source {
            #[cfg(target_os = "linux")]
            Source::Probes(probes) => probes.catch_up(&mut self.index, focus).await,
            Source::Scanner(scanner) => {
                let _ = focus;
                let began = platform::uptime();
                scanner.scan(&mut self.index).await;
                self.scanned_at = began;
            }
        }
        self.place_processes();
        self.absorb_effects();
        self.vet_owners().await;
    }

    /// Call it soon after new events, since a launcher that has exited cannot be read.
    pub async fn vet_owners(&mut self) {
        let observer = self.source.observer();
        self.owners.vet(&mut self.index, observer).await;
        if !self.index.effects().is_empty() {
            self.absorb_effects();
        }
    }

    /// The last look at processes before a signal. Returns the pids whose state is not known.
    pub async fn refresh(&mut self, ids: &[ProcessId]) -> Vec<u32> {
        let unread = match &mut self.source {
            #[cfg(target_os = "linux")]
            Source::Probes(probes) => probes.refresh(&mut self.index, ids).await,
            Source::Scanner(scanner) => {
                scanner
                    .rescan(
                        &mut self.index,
                        &ids.iter().map(|id| id.pid).collect::<Vec<_>>(),
                    )
                    .await
            }
        };
        let exits = self.totals.exits;
        self.absorb_effects();
        if self.totals.exits != exits {
            // Those that have gone may have left children, so the last scan is whole no more.
            self.scanned_at = 0;
        }
        unread
    }

    /// Whether the source reports events, so that catching up costs next to nothing.
    pub(super) fn has_probes(&self) -> bool {
        !matches!(self.source, Source::Scanner(_))
    }

    /// Whether the source sees each birth, so that no process can hide from a listing.
    pub fn sees_every_birth(&self) -> bool {
        self.has_probes()
    }

    /// Whether each environment is read at its exec, before the program can overwrite it.
    pub fn sees_every_exec(&self) -> bool {
        self.has_probes()
    }

    /// Whether a job's owner can ever be known.
    pub fn knows_owners(&self) -> bool {
        self.has_probes()
    }

    /// How old a cached fact may be and still be of the program that its process runs.
    pub fn max_fact_age(&self) -> Duration {
        match self.source {
            #[cfg(target_os = "linux")]
            Source::Probes(_) => super::facts::FRESH,
            // Nothing says that a process has run a new program of the same name.
            Source::Scanner(_) => Duration::ZERO,
        }
    }

    /// Why the jobs of this user, or with `None` of anybody, may have members that the index lacks.
    pub fn gap(&self, uid: Option<u32>) -> Option<&Doubt> {
        let has_forgotten = uid.is_some_and(|uid| self.index.has_forgotten_incomplete_job(uid));
        (self.gaps(uid).next()).or(has_forgotten.then_some(&Doubt::ForgottenJob))
    }

    /// The same for an answer that marks do not matter to.
    pub fn missing_processes(&self, uid: Option<u32>) -> Option<&Doubt> {
        self.gaps(uid)
            .find(|doubt| !matches!(doubt, Doubt::StuckEnvironment(_)))
    }

    fn gaps(&self, uid: Option<u32>) -> impl Iterator<Item = &Doubt> {
        self.view().gaps(uid)
    }

    pub fn view(&self) -> View<'_> {
        let (gaps, followed_since, follows_host): (&[Gap], _, _) = match &self.source {
            #[cfg(target_os = "linux")]
            Source::Probes(probes) => {
                (&probes.gaps, Some(probes.rebuilt_at), probes.follows_host())
            }
            Source::Scanner(scanner) => (&scanner.gaps, None, false),
        };
        View {
            index: &self.index,
            now: super::now(),
            as_of: followed_since.map_or(BootTime::from_nanos(self.scanned_at), |_| super::now()),
            followed_since: followed_since.map(BootTime::from_nanos),
            follows_host,
            gaps,
            closing: &self.closing,
            own_pid: std::process::id(),
        }
    }

    /// Tells whether a process that has left the index is still there. A scan also loses those
    /// that it may no longer read.
    pub fn lingering_test(&self) -> fn(ProcessId) -> std::io::Result<bool> {
        match self.has_probes() {
            true => platform::is_closing,
            false => platform::presence,
        }
    }

    /// Whether a live process may have this pid although the index has none.
    pub fn may_have_missed(&self, pid: u32) -> bool {
        self.index.by_pid(pid).is_none()
            && (!self.sees_every_birth() || self.gap(None).is_some())
            && platform::Handle::open(ProcessId::new(pid, 0))
                .map_or(true, |found| found.is_some_and(|found| !found.has_ended()))
    }

    pub fn markers(&self) -> &Arc<Markers> {
        &self.observer().markers
    }

    /// Takes the rules for shared servers and assistants.
    pub fn configure(&mut self, config: Arc<Config>) {
        self.owners.servers.clone_from(&config.servers);
        self.assistants.configure(config, &self.index);
    }

    /// Follows other markers from now on.
    pub fn set_markers(&mut self, config: &Config) -> anyhow::Result<()> {
        let markers = Arc::new(Markers::of(config, self.markers().rules.secret)?);
        match &mut self.source {
            #[cfg(target_os = "linux")]
            Source::Probes(probes) => probes.set_markers(markers)?,
            Source::Scanner(scanner) => scanner.observer.markers = markers,
        }
        for mark in Vec::from_iter(self.index.jobs().map(|(mark, _)| mark)) {
            owners::review(&mut self.index, &self.source.observer().markers, mark);
        }
        Ok(())
    }

    /// Whether every birth since that of `root` has been seen.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn has_ancestry_below(&self, root: ProcessId) -> bool {
        match &self.source {
            #[cfg(target_os = "linux")]
            Source::Probes(probes) => root.start > probes.rebuilt_at,
            Source::Scanner(_) => false,
        }
    }

    pub fn observer(&self) -> &Observer {
        self.source.observer()
    }

    /// What the job's exited members have used, and since when exits have been counted.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub(super) fn counted(&self, mark: MarkId) -> Option<(tracker_common::Totals, u64)> {
        match &self.source {
            #[cfg(target_os = "linux")]
            Source::Probes(probes) => probes.totals(mark).ok(),
            Source::Scanner(_) => None,
        }
    }

    /// Makes the root, and those of its descendants that `eligible` accepts, members of a job.
    pub fn adopt(&mut self, adoption: Adoption, value: &[u8], eligible: impl Fn(&Process) -> bool) {
        let Adoption { mark, root, .. } = adoption;
        let (followed, index) = (self.has_ancestry_below(root), &mut self.index);
        let doubts = if followed {
            Doubts::default()
        } else {
            Doubts::SCANNED
        };
        index.apply(Event::Marked {
            mark,
            value: Some(value.into()),
            began: root.start,
            doubts,
        });
        match &mut self.source {
            #[cfg(target_os = "linux")]
            Source::Probes(probes) => probes.adopt(index, adoption, eligible),
            Source::Scanner(_) => {
                index.apply(Event::Owned(Ownership { mark, owner: root }));
                adoption.apply_to(index, eligible);
            }
        }
        self.absorb_effects();
    }

    /// Takes a mark off a process and its descendants. Those for which that fails stay members.
    pub(super) fn take_out(&mut self, mark: MarkId, root: ProcessId) {
        let adoption = Adoption {
            mark,
            root,
            direction: Direction::Out,
            since: BootTime::default(),
        };
        match &mut self.source {
            #[cfg(target_os = "linux")]
            Source::Probes(probes) => {
                drop(probes.mark_subtree(&mut self.index, adoption, |_| true))
            }
            Source::Scanner(_) => adoption.apply_to(&mut self.index, |_| true),
        }
        self.absorb_effects();
    }

    /// The exited processes that `wanted` accepts and that still hold their files.
    pub fn closing(&mut self, wanted: impl Fn(&Process) -> bool) -> Vec<Process> {
        // One that cannot be read may.
        self.closing
            .retain(|process| !wanted(process) || platform::is_closing(process.id).unwrap_or(true));
        self.closing
            .iter()
            .filter(|process| wanted(process))
            .cloned()
            .collect()
    }

    /// Every change to a process from now on.
    pub fn subscribe(&mut self) -> broadcast::Receiver<Notice> {
        self.subscribers
            .get_or_insert_with(|| broadcast::channel(SUBSCRIBER_BACKLOG).0)
            .subscribe()
    }

    /// Changes when a process has exited or a job has changed.
    pub fn watch(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn has_subscribers(&self) -> bool {
        self.subscribers
            .as_ref()
            .is_some_and(|sender| sender.receiver_count() > 0)
    }

    /// Acts on what events have changed. Whoever applies events to the index calls this next.
    pub fn absorb_effects(&mut self) {
        if !self.has_subscribers() {
            self.subscribers = None;
        }
        let markers = &self.source.observer().markers;
        let (exits, now) = (self.totals.exits, super::now());
        (self.owners).review_changes(&mut self.index, markers, now);
        let (mut jobs, mut disowned) = (HashSet::default(), Vec::new());
        for effect in self.index.drain_effects() {
            let (change, process) = match effect {
                Effect::Process(change, process) => (change, process),
                Effect::Job(mark) => {
                    jobs.insert(mark);
                    continue;
                }
                Effect::Owned(_) => continue,
                Effect::Disowned(ownership) => {
                    disowned.push(ownership);
                    continue;
                }
            };
            if let Some(subscribers) = &self.subscribers {
                let _ = subscribers.send(Arc::new((change.clone(), process.clone())));
            }
            self.assistants.note(&change, &process, now);
            match change {
                Change::Fork => self.totals.forks += 1,
                Change::Exec => self.totals.execs += 1,
                Change::Exit(_) => {
                    self.totals.exits += 1;
                    if !process.marks.is_empty() {
                        self.closing.push(process);
                    }
                }
                Change::Move | Change::Rename => {}
            }
        }
        self.index.shrink();
        if self.totals.exits != exits {
            self.assistants.forget_ended(&self.index);
        }
        if self.totals.exits != exits || !jobs.is_empty() {
            self.changes.send_replace(());
        }
        if self.closing.len() > self.closing_checked + CLOSING_BATCH {
            self.closing_checked = self.closing(|_| true).len();
        }
        #[cfg(target_os = "linux")]
        if let Source::Probes(probes) = &mut self.source {
            disowned
                .into_iter()
                .for_each(|ownership| probes.disown(&self.index, ownership));
            // Forgotten jobs first, since their records make room.
            let mut jobs = Vec::from_iter(jobs);
            jobs.sort_by_key(|&mark| self.index.job(mark).is_some());
            jobs.into_iter()
                .for_each(|mark| probes.reconcile(&self.index, mark));
        }
    }
}
