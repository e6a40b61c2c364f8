//! Rebuilds the index from the maps and the process table.
//!
//! A walk of a map is not atomic. It is exact together with the events that came while it ran,
//! which the caller applies next.

use std::io;

use foldhash::{HashMap, HashSet};

use super::losses::Losses;
use super::{Probes, Scope, decode};
use crate::index::{Comm, Event, Index, Job, Process, Sighting};
use crate::source::platform;
use tracker_common::{Doubts, Entry, HOOKS, Hook, MarkId};

/// What has to be read from the process table because no probe saw it.
#[derive(Clone, Default)]
pub struct Repair {
    /// By hook: a run was lost by all its programs.
    pub lost_runs: [bool; HOOKS],
    /// The programs that lost them could not tell whose execs those were.
    pub untraced: bool,
    /// The tags of the markers that entries have not been examined for.
    pub new_markers: Vec<u32>,
}

impl Repair {
    pub fn follows_lost(&self, hook: Hook) -> bool {
        self.lost_runs[hook as usize]
    }
}

impl Probes {
    pub(super) async fn rebuild(&mut self, index: &mut Index, losses: Losses) -> io::Result<()> {
        self.flush_diagnostics();
        self.rebuilds += 1;
        self.last_rebuild = platform::uptime();
        let Losses {
            events,
            processes,
            runs,
        } = self.repaired;
        self.suspects.missed_exits |= losses.events != events || self.scope == Scope::Descendants;
        if self.repair.is_some() || (losses.events, losses.processes) != (events, processes) {
            self.rebuilt_at = self.last_rebuild;
        }
        let repair = self.repair.get_or_insert_default();
        for (hook, is_lost) in repair.lost_runs.iter_mut().enumerate() {
            *is_lost |= losses.runs[hook] > runs[hook];
        }
        // It stays due until the end, since a client that hangs up can cancel this call.
        let repair = repair.clone();
        if repair.follows_lost(Hook::Exit) {
            self.programs.accounts.note_miss()?;
        }
        let examine_all = repair.follows_lost(Hook::Exec) || !repair.new_markers.is_empty();
        let verify = examine_all || repair.lost_runs.contains(&true);
        let unstored = self.read_processes(index, verify)?;
        self.programs.fairness.recount(index);
        self.read_marks(index)?;
        self.close_stray_accounts(index)?;
        if examine_all {
            for known in index
                .processes()
                .filter(|known| !known.has(Entry::UNSTORED))
            {
                self.unexamined.entry(known.id).or_default();
            }
        }
        if verify {
            self.complete(index).await;
            // Only the host's probes can list the processes that they should have had.
            let has_strays = self.suspects.found_stray
                || self.scope == Scope::Descendants
                || self.unfinished.pids.iter().any(|pid| {
                    let known = index.by_pid(*pid);
                    unstored.contains(pid) || known.is_some_and(|known| known.has(Entry::UNSTORED))
                });
            self.doubt_jobs(
                index,
                &repair,
                has_strays && repair.follows_lost(Hook::Fork),
            )?;
        }
        // Else the next daemon has to examine them too.
        if self.unexamined.is_empty() {
            let mut meta = self.maps.meta.only()?;
            meta.lost_runs = losses.runs.iter().sum();
            meta.markers.fill(0);
            meta.markers
                .iter_mut()
                .zip(self.observer.markers.tags())
                .for_each(|(slot, tag)| *slot = tag);
            self.maps.meta.set(0, &meta)?;
        }
        self.repair = None;
        Ok(())
    }

    /// Doubts the jobs of which the process table cannot show that they are whole. Those whose
    /// entries it changed have their doubts already.
    fn doubt_jobs(
        &mut self,
        index: &mut Index,
        repair: &Repair,
        has_strays: bool,
    ) -> io::Result<()> {
        if has_strays {
            self.rebuilt_at = self.last_rebuild;
        }
        let mut doubted = Vec::new();
        for (mark, job) in index.jobs() {
            let is_open = job.is_live() || job.live_owners().len() > 0;
            // A job that began under our own probes has been followed throughout.
            let is_older =
                repair.new_markers.contains(&mark.marker) && job.began < self.attached_at;
            if has_strays && self.may_have_lost_a_parent(mark, job)? {
                doubted.push((mark, job.began, Doubts::INCOMPLETE));
            } else if is_open && (is_older || repair.untraced) {
                doubted.push((mark, job.began, Doubts::SCANNED));
            }
        }
        for (mark, began, doubts) in doubted {
            index.apply(Event::Marked {
                mark,
                value: None,
                began,
                doubts,
            });
            let (record, editor) = (self.maps.marks.get(&mark)?, &self.programs.editor);
            self.maps.reconcile(editor, mark, record, index.job(mark))?;
        }
        Ok(())
    }

    /// A job that ends while a lost fork is unexplained keeps its record.
    fn may_have_lost_a_parent(&self, mark: MarkId, job: &Job) -> io::Result<bool> {
        Ok(self.suspects.has_exit_of(mark)
            || self.suspects.missed_exits
                && (job.is_live() || self.maps.marks.get(&mark)?.is_some()))
    }

    /// Returns the pids that have no entry. With `verify`, entries are checked one by one, which
    /// also finds those of zombies and of pids that have been used again.
    fn read_processes(&mut self, index: &mut Index, verify: bool) -> io::Result<HashSet<u32>> {
        let mut stored = Vec::new();
        self.maps
            .processes
            .for_each(|_, entry| stored.push(Process::new(entry, Comm::default())))?;
        let mut listed: HashSet<u32> = match self.scope {
            Scope::Host => self.observer.table.pids()?.into_iter().collect(),
            Scope::Descendants => [std::process::id()].into_iter().collect(),
        };
        let is_gone = |process: &mut Process| {
            (verify || !listed.contains(&process.id.pid)) && platform::is_gone(process.id)
        };
        for process in stored.extract_if(.., is_gone) {
            self.maps.purge(&self.programs.editor, process.id)?;
            self.suspects.note_exit(&process);
        }
        stored.sort_unstable_by_key(|process| process.id);
        let ids: HashSet<_> = stored.iter().map(|process| process.id).collect();
        let missing = index.processes().filter(|known| !ids.contains(&known.id));
        let gone =
            missing.filter(|known| !known.has(Entry::UNSTORED) || !listed.contains(&known.id.pid));
        let gone: Vec<_> = gone.map(|known| known.id).collect();
        self.unfinished.pids.clear();
        for process in stored {
            listed.remove(&process.id.pid);
            self.unfinished.note(process.id.pid, process.flags);
            index.apply(Event::Seen(process, Sighting::Snapshot));
        }
        self.unfinished.pids.extend(&listed);
        // Exits come last, so that the children of those who exited during the walk still find them.
        self.drain(index);
        gone.into_iter().for_each(|id| self.forget(index, id));
        Ok(listed)
    }

    fn read_marks(&self, index: &mut Index) -> io::Result<()> {
        let mut held: HashMap<u32, i64> = HashMap::default();
        self.maps
            .charged
            .for_each(|&uid, _| _ = held.insert(uid, 0))?;
        self.maps.marks.for_each(|&mark, record| {
            *held.entry(mark.uid).or_default() += 1;
            index.apply(decode::marked(mark, record));
        })?;
        self.maps.owners.for_each(|&ownership, _| {
            *held.entry(ownership.mark.uid).or_default() += 1;
            index.apply(Event::Owned(ownership));
        })?;
        for (uid, records) in held {
            let surplus = self.maps.held_by(uid)? - records;
            self.programs.editor.refund(uid, surplus);
        }
        Ok(())
    }
}
