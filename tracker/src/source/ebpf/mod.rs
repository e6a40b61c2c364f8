//! The probes as a source: their events keep the index current, and their maps rebuild it.

mod accounts;
mod adopt;
mod btf;
mod complete;
mod decode;
mod editor;
mod fairness;
pub mod follow;
mod inherit;
mod load;
mod lockdown;
mod losses;
mod maps;
mod object;
mod offsets;
mod pins;
mod rebuild;
mod refusal;
mod ring;
mod runs;
pub mod support;
mod sys;
mod takeover;
mod write_back;

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashSet;
use prometheus_client::metrics::histogram::Histogram;

use super::platform::{self, Table};
use super::random_secret;
use super::scanner::Observer;
use super::{Gap, Health, MapFill};
use crate::config::{Config, Limits, Markers};
use crate::index::{Event, Index, Process, Sighting, UNKNOWN_CGROUP};
use crate::model::Doubt;
use complete::Unfinished;
use inherit::Unexamined;
use load::Programs;
use losses::{Losses, Suspects};
use maps::Maps;
use pins::PinDirectory;
pub use pins::unpin;
use rebuild::Repair;
use ring::Ring;
use runs::Runs;
use takeover::{Predecessor, REPAIR_DUE};
use tracker_common::{Counters, Entry, HOOKS, Hook, MarkId, Ownership, ProcessId};

/// Rebuilds for one answer, while events that concern it keep getting lost.
const MAX_REBUILDS: usize = 8;
const LAG_BUCKETS: [f64; 7] = [0.001, 0.01, 0.05, 0.1, 0.5, 1.0, 10.0];

/// Which processes the probes follow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Host,
    /// This process and its descendants.
    Descendants,
}

pub struct Probes {
    programs: Programs,
    maps: Maps,
    ring: Ring,
    scope: Scope,
    _pins: Option<PinDirectory>,
    pub observer: Observer,
    /// The losses that rebuilds have made up for.
    repaired: Losses,
    /// What the next rebuild has to do beyond reading the maps; `Some` forces one.
    repair: Option<Repair>,
    suspects: Suspects,
    unfinished: Unfinished,
    unexamined: Unexamined,
    /// The marks whose records stay until the losses have been made up for.
    unsettled: HashSet<MarkId>,
    /// As they were last read.
    counters: Counters,
    runs: Runs,
    rebuilds: u64,
    last_rebuild: u64,
    /// Ancestry is whole for processes born since.
    pub rebuilt_at: u64,
    attached_at: u64,
    /// The lost runs that we have made up for, those of earlier daemons included.
    lost_runs: u64,
    inherited_skips: u64,
    pub gaps: Vec<Gap>,
    /// The wait of the first fork of each drain, in seconds. No other event has a time.
    pub lag: Histogram,
}

impl Probes {
    /// Attaches the probes. The first [`Self::catch_up`] then takes in what is already running.
    pub fn start(
        table: Arc<Table>,
        config: &Config,
        limits: Limits,
        scope: Scope,
        pin_dir: Option<&Path>,
    ) -> Result<Self> {
        support::check()?;
        let pin_directory = pin_dir.map(PinDirectory::open).transpose()?;
        let pins = pin_directory.as_ref();
        let generation = pins.map(|pins| pins.generation(limits)).transpose()?;
        let generation: Option<&Path> = generation.as_deref();
        let found = pins
            .zip(generation)
            .map(|(pins, ours)| Predecessor::find(pins, ours, limits));
        let predecessor = found.transpose()?.unwrap_or_else(Predecessor::none);
        let mut meta = predecessor.meta;
        if meta.secret == [0; 2] {
            meta.secret = random_secret()?;
        }
        let markers = Markers::of(config, meta.secret)?;
        let loaded = load::load(
            &markers.rules,
            limits,
            scope == Scope::Descendants,
            generation,
        )?;

        meta.lost_runs = if predecessor.lost_runs()? > 0 {
            REPAIR_DUE
        } else {
            0
        };
        let new_markers = loaded.maps.expect_markers(meta, &markers)?;
        let (programs, maps, ring) = loaded.attach(generation)?;
        // A run that ours lost before their standbys came was the predecessor's, or the first scan's.
        let runs = programs.counts.read()?;
        predecessor.migrate(&maps, &programs.editor)?;
        if let Some(pins) = pins {
            pins.remove_generations(generation)?;
        }
        let inherited = predecessor.lost_runs()?;
        let mut suspects = Suspects::default();
        suspects.missed_exits = true;
        platform::release_memory();
        Ok(Self {
            programs,
            maps,
            ring,
            scope,
            _pins: pin_directory,
            observer: Observer::new(table, Arc::new(markers)),
            repaired: Losses {
                runs: runs.lost,
                ..Losses::default()
            },
            repair: Some(Repair {
                lost_runs: [inherited > 0; HOOKS],
                untraced: inherited > 0 && !predecessor.traced_lost_execs(),
                new_markers,
            }),
            suspects,
            unfinished: Unfinished::default(),
            unexamined: Unexamined::default(),
            unsettled: HashSet::default(),
            counters: Counters::default(),
            runs,
            rebuilds: 0,
            last_rebuild: 0,
            rebuilt_at: 0,
            attached_at: platform::uptime(),
            lost_runs: inherited,
            inherited_skips: inherited,
            gaps: Vec::new(),
            lag: Histogram::new(LAG_BUCKETS),
        })
    }

    /// Follows other markers from now on. The next catch-up scans for those that are new.
    pub fn set_markers(&mut self, markers: Arc<Markers>) -> Result<()> {
        let new_markers = self.maps.expect_markers(self.maps.meta.only()?, &markers)?;
        self.programs.rules.activate(&markers.rules)?;
        self.observer.markers = markers;
        if !new_markers.is_empty() {
            self.attached_at = platform::uptime();
            self.repair
                .get_or_insert_default()
                .new_markers
                .extend(new_markers);
        }
        Ok(())
    }

    /// Says which probes the kernel refused, if it took only those that lineage needs.
    pub fn dropped(&self) -> Option<&support::Unmet> {
        self.programs.dropped.as_ref()
    }

    pub fn follows_host(&self) -> bool {
        self.scope == Scope::Host
    }

    /// Readable when there are events.
    pub fn ring_fd(&self) -> BorrowedFd<'_> {
        self.ring.fd()
    }

    /// The part of the ring that is waiting to be read, from 0 to 1.
    pub fn backlog(&self) -> f64 {
        self.ring.backlog() as f64 / self.ring.bytes as f64
    }

    /// Applies the events that are on the ring. This alone makes no answer current.
    pub fn drain(&mut self, index: &mut Index) {
        let Self {
            ring,
            unfinished,
            suspects,
            observer,
            ..
        } = self;
        let mut first_fork = None;
        index.set_time(super::now());
        let drained = ring.drain(|record| {
            first_fork = first_fork.or_else(|| decode::fork_time(record));
            decode::apply(record, index, &observer.markers, unfinished, suspects)
        });
        let mut dead = std::mem::take(&mut self.unfinished.dead).into_iter();
        let purged = dead.try_for_each(|id| self.maps.purge(&self.programs.editor, id));
        if !drained || purged.is_err() {
            self.repair.get_or_insert_default();
        }
        if let Some(time) = first_fork {
            let nanos = platform::uptime().saturating_sub(time);
            self.lag.observe(nanos as f64 / 1e9);
        }
    }

    /// Brings the index up to date. While the ring is flooded, that can be done only for the one
    /// job of `focus`, and [`Self::gaps`] says if it failed even for that.
    pub async fn catch_up(&mut self, index: &mut Index, focus: Option<MarkId>) {
        self.gaps.clear();
        let repaired = self.repair_losses(index, focus).await;
        if let Err(error) = &repaired {
            self.map_failed(error);
        }
        self.complete(index).await;
        self.programs.fairness.recount_if_due(index);
        self.doubt_unknown_pasts(index);
        if repaired.is_ok_and(|wholly| wholly) {
            for mark in std::mem::take(&mut self.unsettled) {
                self.reconcile(index, mark);
            }
        }
    }

    /// Returns whether the index is whole for every job.
    async fn repair_losses(
        &mut self,
        index: &mut Index,
        focus: Option<MarkId>,
    ) -> io::Result<bool> {
        self.drain(index);
        let mut losses = self.settled_losses().await?;
        let mut rebuilds = 0;
        while losses != self.repaired || self.repair.is_some() {
            if rebuilds == if focus.is_some() { MAX_REBUILDS } else { 2 } {
                self.gaps.push(Gap {
                    uid: None,
                    doubt: Doubt::EventsLost,
                });
                break;
            }
            rebuilds += 1;
            let lost_before = self.lost_events_of(focus)?;
            self.rebuild(index, losses).await?;
            let runs = losses.runs.iter().zip(self.repaired.runs);
            self.lost_runs += runs.map(|(now, before)| now - before).sum::<u64>();
            self.repaired = losses;
            self.drain(index);
            losses = self.settled_losses().await?;
            // Each process of the job was then in the map throughout the walk, or came by an event.
            let spared = focus.is_some() && self.lost_events_of(focus)? == lost_before;
            if spared && losses.runs == self.repaired.runs && self.repair.is_none() {
                break;
            }
        }
        Ok(losses == self.repaired)
    }

    /// Brings these processes up to date from the map, which holds even if events were lost.
    /// Returns the pids whose state is not known.
    pub async fn refresh(&mut self, index: &mut Index, ids: &[ProcessId]) -> Vec<u32> {
        // The map does not hold if a run was lost: an exec may have brought a keep in.
        if !self.has_every_run().await {
            self.catch_up(index, None).await;
            if !self.has_every_run().await {
                return ids.iter().map(|id| id.pid).collect();
            }
        }
        self.drain(index);
        let mut unread = HashSet::default();
        for &id in ids {
            let Some(known) = index.get(id) else { continue };
            match self.maps.processes.get(&id.pid) {
                // Only the tick of their births is the same.
                _ if known.id != id => _ = unread.insert(id),
                Err(error) => {
                    unread.insert(id);
                    self.map_failed(&error);
                }
                Ok(Some(entry)) if entry.id() != id => self.forget(index, id),
                Ok(Some(entry)) if entry.execs > known.execs => {
                    self.unfinished.note(entry.pid, entry.flags);
                    index.apply(Event::Seen(
                        Process::new(&entry, Default::default()),
                        Sighting::Snapshot,
                    ));
                }
                _ if known.has(Entry::UNSTORED) => _ = self.unfinished.pids.insert(id.pid),
                // The event of that move was held back.
                Ok(Some(Entry { cgroup, .. }))
                    if ![known.cgroup, UNKNOWN_CGROUP].contains(&cgroup) =>
                {
                    index.apply(Event::Moved { id, cgroup });
                }
                Ok(Some(_)) => {}
                Ok(None) => self.forget(index, id),
            }
        }
        self.complete(index).await;
        let is_unknown = |id: &&ProcessId| {
            unread.contains(id)
                || self.unfinished.pids.contains(&id.pid)
                || self.unexamined.contains_key(id)
                || index
                    .get(**id)
                    .is_some_and(|known| known.has(Entry::PAST_UNKNOWN))
        };
        ids.iter().filter(is_unknown).map(|id| id.pid).collect()
    }

    /// Whether each run that was lost is known to have been made up for.
    async fn has_every_run(&mut self) -> bool {
        let is_due = |repair: &Repair| repair.lost_runs.contains(&true);
        let losses = self.settled_losses().await;
        losses.is_ok_and(|losses| losses.runs == self.repaired.runs)
            && !self.repair.as_ref().is_some_and(is_due)
    }

    /// Whether [`Self::catch_up`] has more to do than [`Self::drain`].
    pub fn needs_repair(&mut self) -> bool {
        let lost_nothing = self.losses().is_ok_and(|losses| losses == self.repaired);
        let is_whole = self.unfinished.pids.is_empty() && self.unexamined.is_empty();
        !(lost_nothing && is_whole && self.repair.is_none() && self.unsettled.is_empty())
    }

    /// Drops a process that is gone, and never one that got its pid within the same tick.
    fn forget(&mut self, index: &mut Index, id: ProcessId) {
        if let Some(known) = index.by_pid(id.pid).filter(|known| known.id == id) {
            self.suspects.note_exit(known);
            index.apply(Event::gone(id));
        }
    }

    fn map_failed(&mut self, error: &io::Error) {
        if self.gaps.iter().all(|gap| gap.uid.is_some()) {
            self.gaps.push(Gap {
                uid: None,
                doubt: Doubt::source(format!("cannot bring the index up to date: {error}")),
            });
        }
    }

    fn lost_events_of(&self, mark: Option<MarkId>) -> io::Result<Option<u32>> {
        let Some(mark) = mark else { return Ok(None) };
        Ok(self.maps.marks.get(&mark)?.map(|record| record.lost_events))
    }

    /// Frees or restores the record of a job that has changed, now or at a later catch-up.
    pub fn reconcile(&mut self, index: &Index, mark: MarkId) {
        if !self.try_to_reconcile(index, mark).unwrap_or(false) {
            self.unsettled.insert(mark);
        }
    }

    fn try_to_reconcile(&mut self, index: &Index, mark: MarkId) -> io::Result<bool> {
        // A record is needed while the job has a process or an owner, or may have an unknown one.
        let job = index.job(mark).filter(|job| {
            job.is_live() || job.live_owners().len() > 0 || job.doubts.incomplete != 0
        });
        let record = self.maps.marks.get(&mark)?;
        if let Some(record) = record.filter(|_| job.is_none()) {
            // The job may have members that the index has missed, and only its record says so.
            let (losses, fork) = (self.losses()?, Hook::Fork as usize);
            let tells_of_a_loss = record.lost_events != 0 || record.doubts.incomplete != 0;
            if tells_of_a_loss && losses != self.repaired
                || losses.runs[fork] != self.repaired.runs[fork]
                || (self.repair.as_ref()).is_some_and(|repair| repair.follows_lost(Hook::Fork))
            {
                return Ok(false);
            }
        }
        self.maps
            .reconcile(&self.programs.editor, mark, record, job)?;
        if index.job(mark).is_none() {
            self.programs.accounts.close(mark)?;
        }
        Ok(true)
    }

    /// Frees the record of an owner, unless the index is behind and the owner lives. What a failure
    /// leaves goes at the next rebuild.
    pub fn disown(&self, index: &Index, ownership: Ownership) {
        let owner = ownership.owner;
        let has_no_entry = || {
            let stored = self.maps.processes.get(&owner.pid);
            stored.is_ok_and(|stored| stored.is_none_or(|entry| !entry.id().matches(owner)))
        };
        let job = index.job(ownership.mark);
        if job.is_none_or(|job| job.passes_over(owner))
            || index.get(owner).is_none() && has_no_entry()
        {
            let _ = self.maps.remove_owner(&self.programs.editor, ownership);
        }
    }

    /// Passes what the probes have logged to `tracing`.
    pub fn flush_diagnostics(&mut self) {
        self.programs.diagnostics.flush();
    }

    /// A count that cannot be read is given as it last was. Each catch-up reports that failure.
    pub fn health(&self) -> Health {
        let mut counters = self.maps.counters.only().unwrap_or(self.counters);
        counters.unstored_processes += self.programs.fairness.refused_entries();
        Health {
            counters,
            skipped_runs: self.inherited_skips + self.runs.skipped,
            lost_runs: self.lost_runs,
            rebuilds: self.rebuilds,
            process_capacity: self.maps.processes.capacity,
            mark_capacity: self.maps.marks.capacity,
        }
    }

    pub fn map_fills(&self, index: &Index) -> io::Result<Vec<MapFill>> {
        let mut marks = 0;
        self.maps.marks.for_each(|_, _| marks += 1)?;
        Ok(vec![
            MapFill {
                map: "processes",
                entries: fairness::stored(index).count(),
                capacity: self.maps.processes.capacity,
            },
            MapFill {
                map: "marks",
                entries: marks,
                capacity: self.maps.marks.capacity,
            },
            self.maps.fullest_share()?,
        ])
    }

    /// How many entries the maps of processes and of marks hold. This walks them.
    pub fn map_entries(&self) -> io::Result<(u32, u32)> {
        let (mut processes, mut marks) = (0, 0);
        self.maps.processes.for_each(|_, _| processes += 1)?;
        self.maps.marks.for_each(|_, _| marks += 1)?;
        Ok((processes, marks))
    }
}
