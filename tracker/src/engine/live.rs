//! The host that this program runs on.

use std::hash::Hash;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::Signal as Number;
use tracker_common::ProcessId;

use super::{Engine, Host, locked, portraits};
use crate::config::Config;
use crate::index::Event;
use crate::model::{
    BootTime, Credentials, Process, Reading, ReapNote, Selector, Sender, SentSignal,
};
use crate::reap::{Evidence, Program, Questions, ReapRequest, Signal, View};
use crate::source::facts::{FRESH, Fact, Facts};
use crate::source::platform::{self, Handle};
use crate::source::{self, SharedTracking, TrackingGuard};

/// How old a command line may be when a spare rule is matched against it.
const PROGRAM_AGE: Duration = Duration::from_millis(100);
/// Quick reads that are made before other requests get a turn.
const READS_PER_TURN: usize = 256;

pub struct LiveHost {
    shared: SharedTracking,
    /// Kept from one quick action to the next, and let go for whatever waits.
    guard: Option<TrackingGuard>,
    facts: Arc<Facts>,
    config: Arc<Config>,
    /// What the answer is about.
    focus: Option<Selector>,
    /// Whether membership depends on the paths of cgroups.
    names_cgroups: bool,
    /// The reap that it runs, and how many leftovers that wants described.
    reap: Option<(Arc<ReapNote>, usize)>,
    /// The signals that the index is yet to be told of.
    sent: Mutex<Vec<Event>>,
}

impl Engine {
    pub fn host(&self, shared: &SharedTracking, focus: Option<Selector>) -> LiveHost {
        LiveHost {
            shared: shared.clone(),
            guard: None,
            facts: self.facts.clone(),
            config: self.config(),
            focus,
            names_cgroups: false,
            reap: None,
            sent: Mutex::default(),
        }
    }

    pub(super) fn host_for(&self, shared: &SharedTracking, request: &ReapRequest) -> LiveHost {
        LiveHost {
            names_cgroups: request.target.cgroup().is_some(),
            reap: Some((Arc::new(request.note()), request.leftovers)),
            ..self.host(shared, Some(request.selector))
        }
    }

    /// One that goes on from the index as the caller has it.
    pub fn host_holding(&self, guard: TrackingGuard, focus: Option<Selector>) -> LiveHost {
        let mut host = self.host(&SharedTracking::of(&guard), focus);
        host.guard = Some(guard);
        host
    }
}

impl LiveHost {
    pub async fn into_guard(mut self) -> TrackingGuard {
        match self.guard.take() {
            Some(guard) => guard,
            None => self.shared.lock().await,
        }
    }

    pub async fn tracking(&mut self) -> &mut TrackingGuard {
        let guard = match self.guard.take() {
            Some(guard) => guard,
            None => self.shared.lock().await,
        };
        self.guard.insert(guard)
    }

    /// For reads that cannot hang.
    async fn answer<K: Copy + Eq + Hash, V>(
        &mut self,
        questions: &mut Questions<K, V>,
        read: impl Fn(K) -> io::Result<V>,
    ) {
        for (count, key) in (1..).zip(questions.take_open()) {
            questions.answer(key, read(key).into());
            if count % READS_PER_TURN == 0 {
                self.guard = None;
                tokio::task::yield_now().await;
            }
        }
    }

    async fn read_ties(&mut self, evidence: &mut Evidence) {
        let ids = evidence.files.take_open();
        let (networks, sockets) = (evidence.networks.take_open(), evidence.holders.take_open());
        if ids.is_empty() && networks.is_empty() && sockets.is_empty() {
            return;
        }
        self.guard = None;
        let ties = &self.facts.ties;
        for (&id, files) in ids.iter().zip(ties.open_files(&ids).await) {
            evidence.files.answer(id, files.into());
        }
        if !networks.is_empty() {
            for (&key, network) in networks.iter().zip(ties.networks(&networks).await) {
                evidence.networks.answer(key, network.into());
            }
        }
        let mut holders = ties.holders(&sockets).await;
        for socket in sockets {
            let reading = match &mut holders {
                Ok(holders) => Reading::Known(holders.remove(&socket).unwrap_or_default()),
                Err(error) => Reading::Unreadable(error.to_string().into()),
            };
            evidence.holders.answer(socket, reading);
        }
    }

    async fn read_portraits(&mut self, evidence: &mut Evidence) {
        let ids = evidence.portraits.take_open();
        if ids.is_empty() {
            return;
        }
        self.guard = None;
        let described = self.reap.as_ref().map_or(0, |&(_, described)| described);
        let mut found = portraits::read((&self.shared, &self.facts), &ids, described).await;
        for id in ids {
            let reading = found.remove(&id).map_or(Reading::Absent, Reading::Known);
            evidence.portraits.answer(id, reading);
        }
    }

    /// For reads that can hang, and so run with the index unlocked.
    async fn answer_by_fact<V>(
        &mut self,
        questions: &mut Questions<ProcessId, V>,
        max_age: Duration,
        derive: impl Fn(&Fact) -> Reading<V>,
    ) {
        let (ids, mut processes) = (questions.take_open(), Vec::<Process>::new());
        if ids.is_empty() {
            return;
        }
        let index = &self.tracking().await.index;
        for id in ids {
            questions.answer(id, Reading::Absent);
            processes.extend(index.get(id).map(|found| Process {
                id,
                ..found.clone()
            }));
        }
        self.guard = None;
        let facts = self.facts.try_of(&processes, max_age).await;
        for (process, fact) in processes.iter().zip(facts) {
            questions.answer(
                process.id,
                Reading::from(fact).and_then(|fact| derive(&fact)),
            );
        }
    }
}

/// What we may never read, such as the files of a process that is not dumpable, is no fault.
fn none_if_denied(pipes: io::Result<Vec<u64>>) -> io::Result<Vec<u64>> {
    pipes.or_else(|error| match error.kind() {
        ErrorKind::PermissionDenied => Ok(Vec::new()),
        _ => Err(error),
    })
}

impl Host for LiveHost {
    type Handle = Handle;

    async fn with_view<T>(&mut self, look: impl FnOnce(&Self, &View) -> T) -> T {
        let mut guard = match self.guard.take() {
            Some(guard) => guard,
            None => self.shared.lock().await,
        };
        let result = look(self, &guard.view());
        (locked(&self.sent).drain(..)).for_each(|event| guard.index.apply(event));
        self.guard = Some(guard);
        result
    }

    async fn catch_up(&mut self, time: BootTime) {
        self.guard = None;
        match time.since(source::now()) {
            Duration::ZERO => tokio::task::yield_now().await,
            wait => tokio::time::sleep(wait).await,
        }
        let mark = self.focus.and_then(Selector::mark);
        let mut tracking = self.shared.current_as_of(time, mark).await;
        if let Some(focus) = self.focus {
            tracking.closing(|process| focus.includes(process, |_| false));
        }
        if self.names_cgroups {
            // One that stays unnamed is taken to be where it was last seen.
            let _ = tracking.name_cgroups();
        }
        self.guard = Some(tracking);
    }

    async fn read(&mut self, evidence: &mut Evidence) {
        let (table, config) = (self.facts.table().clone(), self.config.clone());
        let program = |fact: &Fact| {
            let (details, hung) = (fact.details.clone(), fact.hung);
            let server = fact.server(&config.servers);
            Reading::Known(Program {
                details,
                hung,
                server,
            })
        };
        let is_assistant = |fact: &Fact| match fact.assistant(config.assistants()) {
            None if fact.hung => Reading::Unreadable("the read of a command line hangs".into()),
            // In its daemon mode it is a shared server.
            kind => Reading::Known(kind.is_some() && fact.server(&config.servers).is_none()),
        };
        (self.answer_by_fact(&mut evidence.programs, PROGRAM_AGE, program)).await;
        (self.answer_by_fact(&mut evidence.is_assistant, FRESH, is_assistant)).await;
        let ids = evidence.phases.take_open();
        if !ids.is_empty() {
            self.guard = None;
            let pids: Vec<u32> = ids.iter().map(|id| id.pid).collect();
            for (id, phase) in ids.into_iter().zip(self.facts.phases(&pids).await) {
                evidence.phases.answer(id, phase.into());
            }
        }
        self.read_ties(evidence).await;
        self.read_portraits(evidence).await;
        let tracking = self.tracking().await;
        let sweep = |mark| super::sweep_request(tracking, &config, mark);
        (evidence.sweeps).answer_open(|mark| sweep(mark).map_or(Reading::Absent, Reading::Known));
        let lingers = tracking.lingering_test();
        let output = |id: ProcessId| none_if_denied(table.output_pipes(id.pid));
        let input = |(id, all): (ProcessId, _)| none_if_denied(table.input_pipes(id.pid, all));
        let credentials = |id: ProcessId| table.credentials(id.pid);
        let parent = |id: ProcessId| table.parent(id.pid);
        let group = |id: ProcessId| source::group_of(id.pid);
        self.answer(&mut evidence.credentials, credentials).await;
        self.answer(&mut evidence.parents, parent).await;
        self.answer(&mut evidence.groups, group).await;
        (self.answer(&mut evidence.sessions, |id| source::session_of(id.pid))).await;
        (self.answer(&mut evidence.traces, |id| table.traces(id.pid))).await;
        (self.answer(&mut evidence.cgroup_mates, |id| table.cgroup_mates(id.pid))).await;
        (self.answer(&mut evidence.group_exists, source::group_exists)).await;
        self.answer(&mut evidence.output_pipes, output).await;
        self.answer(&mut evidence.input_pipes, input).await;
        let is_unix = |(id, fd): (ProcessId, _)| table.is_unix_socket(id.pid, fd);
        self.answer(&mut evidence.is_unix_socket, is_unix).await;
        let namespaces = |id: ProcessId| table.namespaces(id.pid);
        self.answer(&mut evidence.namespaces, namespaces).await;
        self.answer(&mut evidence.runs, platform::presence).await;
        self.answer(&mut evidence.lingers, lingers).await;
        (self.answer(&mut evidence.has_children, |()| source::has_running_child())).await;
    }

    fn open(&self, id: ProcessId) -> io::Result<Option<Handle>> {
        Handle::open(id)
    }

    async fn refresh(&mut self, ids: &[ProcessId]) -> Vec<u32> {
        // A large job goes out in many batches, and others get a turn between them.
        self.guard = None;
        tokio::task::yield_now().await;
        let names_cgroups = self.names_cgroups;
        let tracking = self.tracking().await;
        let mut unread = tracking.refresh(ids).await;
        if names_cgroups && tracking.name_cgroups().is_err() {
            unread.extend(ids.iter().map(|id| id.pid));
        }
        unread
    }

    fn credentials(&self, id: ProcessId) -> Reading<Credentials> {
        self.facts.table().credentials(id.pid).into()
    }

    fn send(&self, handle: &Handle, signal: Signal) -> io::Result<bool> {
        deliver(signal, |number| handle.signal(number))
    }

    fn note_sent(&self, id: ProcessId, signal: Signal) {
        let sent = self.reap.iter().map(|(note, _)| SentSignal {
            number: match signal {
                Signal::Term => libc::SIGTERM,
                Signal::Kill => libc::SIGKILL,
            },
            at: source::now(),
            sender: Sender::Reap(note.clone()),
        });
        locked(&self.sent).extend(sent.map(|sent| Event::Signalled(id, sent)));
    }
}

pub fn deliver(signal: Signal, send: impl Fn(Number) -> io::Result<bool>) -> io::Result<bool> {
    match signal {
        Signal::Kill => send(Number::KILL),
        Signal::Term => send(Number::TERM).inspect(|_| drop(send(Number::CONT))),
    }
}
