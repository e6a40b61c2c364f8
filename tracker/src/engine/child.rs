//! A host of one process: our own child. Its pid is safe to signal for as long as we have not
//! collected it, so it can be ended on time with no daemon, process table or thread.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use bytemuck::Zeroable;
use futures_util::FutureExt;
use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, waitid};
use tracker_common::{Entry, ProcessId};

use super::Host;
use super::live::deliver;
use crate::index::{Comm, Event, Index, Process, Sighting};
use crate::model::{BootTime, Credentials, Doubt, Reading, Selector, Target, Verdict};
use crate::reap::{Evidence, Goal, Launcher, Options, Reap, ReapRequest, Signal, View};
use crate::source;

struct ChildHost {
    child: Pid,
    id: ProcessId,
    index: Index,
}

/// Ends the child, whatever keeps or spares it. Nobody may collect it meanwhile.
pub fn end_child(child: &std::process::Child, grace: Duration) -> Verdict {
    let entry = Entry {
        pid: child.id(),
        ..Entry::zeroed()
    };
    let mut host = ChildHost {
        child: Pid::from_child(child),
        id: entry.id(),
        index: Index::default(),
    };
    let process = Process::new(&entry, Comm::default());
    host.index.apply(Event::Seen(process, Sighting::Snapshot));
    let options = Options {
        // The kernel checks our rights.
        rights: crate::model::Rights::default(),
        grace,
        include_kept: true,
        force: true,
        ..Options::default()
    };
    let (target, selector) = (Target::Subtree(host.id), Selector::Process(host.id));
    let mut request = ReapRequest::new(target, selector, options, source::now());
    request.launcher.command = Some(host.id);
    let reap = Mutex::new(Reap::new(request, Goal::Stop));
    let finished = host.run(&reap, |_| {}).now_or_never();
    finished.map_or(Verdict::unknown(Doubt::UnfoundChild), |end| end.verdict)
}

impl Host for ChildHost {
    type Handle = Pid;

    async fn with_view<T>(&mut self, look: impl FnOnce(&Self, &View) -> T) -> T {
        let view = View {
            index: &self.index,
            now: source::now(),
            as_of: BootTime::default(),
            followed_since: None,
            follows_host: false,
            gaps: &[],
            closing: &[],
            own_pid: std::process::id(),
        };
        look(self, &view)
    }

    async fn catch_up(&mut self, time: BootTime) {
        std::thread::sleep(time.since(source::now()));
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        if let Ok(Some(_)) | Err(Errno::CHILD) = waitid(WaitId::Pid(self.child), options) {
            self.index.apply(Event::gone(self.id));
        }
    }

    async fn read(&mut self, evidence: &mut Evidence) {
        for questions in [&mut evidence.lingers, &mut evidence.runs] {
            questions.answer_open(|id| Reading::Known(self.index.get(id).is_some()));
        }
        evidence.programs.answer_open(|_| Reading::Absent);
    }

    fn open(&self, _: ProcessId) -> io::Result<Option<Pid>> {
        Ok(Some(self.child))
    }

    async fn refresh(&mut self, _: &[ProcessId]) -> Vec<u32> {
        self.catch_up(BootTime::default()).await;
        Vec::new()
    }

    fn credentials(&self, _: ProcessId) -> Reading<Credentials> {
        Reading::Absent
    }

    fn send(&self, child: &Pid, signal: Signal) -> io::Result<bool> {
        deliver(signal, |number| {
            Ok(kill_process(*child, number).map(|()| true)?)
        })
    }
}

/// The verdict on a launcher's own job, where the kernel's word on its children settles that.
pub fn verdict_without_a_look(launcher: &mut Launcher, include_kept: bool) -> Option<Verdict> {
    let mut evidence = Evidence::default();
    loop {
        if let Ok(verdict) = launcher.verdict_without_a_look(include_kept, &mut evidence) {
            return verdict;
        }
        (evidence.runs).answer_open(|id| source::platform::presence(id).into());
        (evidence.has_children).answer_open(|()| source::has_running_child().into());
    }
}
