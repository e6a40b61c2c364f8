//! Facts that are slow to read or can hang, cached by process id. They are read off the task that
//! writes the index, with a deadline.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::deadline::{locked, too_slow};
use super::holders::Holders;
use super::platform::Table;
use super::ties::Ties;
use super::usage::Gauges;
use super::{Depth, Details, Phase, Reader, UserNames};
use crate::classify::invocation::Invocation;
use crate::classify::server::{self, Server};
use crate::classify::{assistant, label, redact, word_rule};
use crate::index::Process;
use tracker_common::ProcessId;

const DEADLINE: Duration = Duration::from_millis(500);
/// Past this, the cache starts again from empty.
const MAX_CACHE_BYTES: usize = 4 << 20;
/// A title or uid can change without an event, so they are read again after this long.
pub const FRESH: Duration = Duration::from_secs(1);

/// The details of one process, and what is derived from them.
pub struct Fact {
    pub details: Details,
    /// The read of the command line hung, so it is missing.
    pub hung: bool,
    stamp: u64,
    read_at: Instant,
    redacted: OnceLock<Arc<str>>,
    label: OnceLock<Arc<str>>,
    assistant: OnceLock<Option<Arc<str>>>,
    assistant_word: OnceLock<Option<&'static str>>,
    server: OnceLock<Option<Arc<Server>>>,
}

impl Fact {
    /// The command line with its secrets hidden.
    pub fn redacted_command(&self) -> Arc<str> {
        self.redacted
            .get_or_init(|| redact::command_line(&self.details.argv()).into())
            .clone()
    }

    /// The short form of the command line, with its secrets hidden.
    pub fn redacted_label(&self) -> Arc<str> {
        self.label
            .get_or_init(|| label::label(&self.details.argv(), true).into())
            .clone()
    }

    /// The assistant that the process runs, by the rules of the first call.
    pub fn assistant(&self, rules: &assistant::Rules) -> Option<Arc<str>> {
        let Details {
            comm, executable, ..
        } = &self.details;
        let classify = || {
            rules.assistant(
                comm.bytes(),
                executable.as_deref().unwrap_or_default(),
                &Invocation::new(&self.details.argv()),
            )
        };
        self.assistant.get_or_init(classify).clone()
    }

    /// The shared server whose name the process has, by the rules of the first call.
    pub fn server(&self, configured: &[Arc<Server>]) -> Option<Arc<Server>> {
        let classify = || server::named(configured, &self.details);
        self.server.get_or_init(classify).clone()
    }

    /// The assistant whose name is a word of its `comm` or command line.
    pub fn assistant_word(&self) -> Option<&'static str> {
        *self
            .assistant_word
            .get_or_init(|| word_rule::kind(self.details.comm.bytes(), &self.details.argv()))
    }

    fn weight(&self) -> usize {
        size_of::<Self>() + 256 + 3 * self.details.command.len()
    }
}

pub struct Facts {
    table: Arc<Table>,
    pub ties: Ties,
    pub holders: Holders,
    pub usage: Gauges,
    pub user_names: UserNames,
    reader: Reader,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    facts: HashMap<ProcessId, Arc<Fact>>,
    /// Counts replaced entries too, so the entries of exited processes go in time.
    bytes_added: usize,
}

impl Facts {
    pub fn new(table: Arc<Table>) -> Self {
        Self {
            ties: Ties::new(table.clone()),
            holders: Holders::new(table.clone()),
            usage: Gauges::new(table.clone()),
            user_names: UserNames::default(),
            table,
            reader: Reader::new(DEADLINE),
            cache: Mutex::default(),
        }
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// [`ErrorKind::NotFound`] for a process that is gone.
    pub async fn phases(&self, pids: &[u32]) -> Vec<io::Result<Phase>> {
        let table = self.table.clone();
        let phases = self.reader.read(pids, move |pid, _| table.phase(pid)).await;
        let answered = |(phase, &pid): (Option<_>, _)| phase.unwrap_or_else(|| Err(too_slow(pid)));
        phases.into_iter().zip(pids).map(answered).collect()
    }

    /// Zombies included. It is empty if the table cannot be listed.
    pub async fn pids(&self) -> Vec<u32> {
        let table = self.table.clone();
        let listed = self.reader.read_in_turn(move |_| table.pids().ok()).await;
        listed.flatten().unwrap_or_default()
    }

    /// Each with its parent.
    pub async fn zombies_among(&self, pids: &[u32]) -> Vec<(u32, u32)> {
        let table = self.table.clone();
        let read = move |pid, _| Some((pid, table.parent_of_zombie(pid)?));
        let zombies = self.usage.reader.read(pids, read).await;
        zombies.into_iter().flatten().flatten().collect()
    }

    /// For new rules, since facts remember what the old ones made of them.
    pub fn forget_all(&self) {
        *locked(&self.cache) = Cache::default();
    }

    /// Drops what is cached for a process, whose parent has changed for example.
    pub fn forget(&self, id: ProcessId) {
        locked(&self.cache).facts.remove(&id);
    }

    /// For listings: `None` for a process that is gone or cannot be read.
    pub async fn of(&self, processes: &[Process], max_age: Duration) -> Vec<Option<Arc<Fact>>> {
        let facts = self.try_of(processes, max_age).await;
        facts.into_iter().map(Result::ok).collect()
    }

    /// The facts of each process, read since its last event and at most `max_age` ago.
    /// [`ErrorKind::NotFound`] means that it is gone, and any other error that it cannot be read.
    pub async fn try_of(
        &self,
        processes: &[Process],
        max_age: Duration,
    ) -> Vec<io::Result<Arc<Fact>>> {
        let mut facts = self.cached(processes, max_age);
        let missing: Vec<usize> = (0..facts.len()).filter(|&at| facts[at].is_err()).collect();
        if missing.is_empty() {
            return facts;
        }
        let read = self
            .try_read(missing.iter().map(|&at| &processes[at]))
            .await;
        for (at, fact) in missing.into_iter().zip(read) {
            facts[at] = fact.map(|fact| self.remember(processes[at].id, fact));
        }
        facts
    }

    /// An error stands for each that has to be read.
    fn cached(&self, processes: &[Process], max_age: Duration) -> Vec<io::Result<Arc<Fact>>> {
        let (cache, oldest) = (locked(&self.cache), Instant::now().checked_sub(max_age));
        let cached = |process: &Process| {
            let is_current =
                |fact: &&Arc<Fact>| fact.stamp == process.stamp && Some(fact.read_at) > oldest;
            let fact = cache.facts.get(&process.id).filter(is_current);
            fact.cloned().ok_or_else(|| ErrorKind::Other.into())
        };
        processes.iter().map(cached).collect()
    }

    async fn try_read<'a>(
        &self,
        processes: impl Iterator<Item = &'a Process>,
    ) -> Vec<io::Result<Fact>> {
        let wanted: Vec<_> = processes
            .map(|process| (process.id, process.stamp))
            .collect();
        let pids: Vec<u32> = wanted.iter().map(|(id, _)| id.pid).collect();
        let (table, read_at) = (self.table.clone(), Instant::now());
        let read = move |pid, depth| (table.details(pid, depth), depth);
        let readings = self.reader.read(&pids, read).await.into_iter().zip(wanted);
        let facts = readings.map(|(reading, (id, stamp))| {
            let (found, depth) = reading.ok_or_else(|| too_slow(id.pid))?;
            let details = match found {
                Ok((found, details)) if found.matches(id) => details,
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                // A process that the table hides looks the same as one that is gone.
                _ if self.table.hides(id.pid) => return Err(ErrorKind::PermissionDenied.into()),
                _ => return Err(ErrorKind::NotFound.into()),
            };
            Ok(Fact {
                details,
                stamp,
                read_at,
                hung: depth == Depth::Shallow,
                redacted: OnceLock::new(),
                label: OnceLock::new(),
                assistant: OnceLock::new(),
                assistant_word: OnceLock::new(),
                server: OnceLock::new(),
            })
        });
        facts.collect()
    }

    fn remember(&self, id: ProcessId, fact: Fact) -> Arc<Fact> {
        let (mut cache, fact) = (locked(&self.cache), Arc::new(fact));
        if cache.bytes_added > MAX_CACHE_BYTES {
            *cache = Cache::default();
        }
        cache.bytes_added += fact.weight();
        cache.facts.insert(id, fact.clone());
        fact
    }
}

/// The error, unless it only says that the process is gone.
pub fn fault_of<T>(read: &io::Result<T>) -> Option<&io::Error> {
    read.as_ref()
        .err()
        .filter(|error| error.kind() != ErrorKind::NotFound)
}
