//! What `processes.why` says of a process that has ended.

use std::sync::Arc;

use libc::{SIGHUP, SIGINT, SIGPIPE, SIGQUIT};

use super::describe::mark_info;
use super::{Caller, Service};
use crate::classify::label::label;
use crate::model::{Death, Launch, ReapNote, Remembered, Sender, SentSignal, Trigger};
use crate::protocol::time::WallClock;
use crate::protocol::translate::as_clients_pid;
use crate::protocol::{
    AncestorInfo, Basis, Ended, EndedBy, Explanation, MarkInfo, Place, ProcessInfo, SenderInfo,
    Subject, Whereabouts,
};
use crate::source::{Tracking, platform};
use tracker_common::Entry;

/// Those that had one pid, and the ancestors of each that have gone from the index too.
const MAX_EXPLAINED: usize = 4;
const MAX_FORGOTTEN_ANCESTORS: usize = 16;

impl Caller {
    /// Whether it had the pid that the caller means, and is theirs to see.
    pub(super) fn knows_by_pid(self, pid: u32, death: &Death) -> bool {
        let process = &death.of.process;
        let had_it = match self.rights.sandbox.zip(as_clients_pid(pid)) {
            Some((sandbox, pid)) => sandbox.pid_of(process.id, &process.nesting) == Some(pid),
            None => process.id.pid == pid,
        };
        had_it && self.sees(process, process.uid)
    }

    /// Always redacted: a program may have wiped a secret from its own command line since.
    pub(super) fn launched(self, launch: Option<&Launch>) -> Option<Arc<str>> {
        let launch = launch.filter(|it| self.speaks_for(it.uid) && !it.command.is_empty())?;
        let rest = if launch.is_command_cut { " …" } else { "" };
        Some((label(&launch.argv(), true) + rest).into())
    }

    fn command_of(self, one: &Remembered) -> Arc<str> {
        let name = || one.process.comm.bracketed().into();
        self.launched(one.launch.as_deref()).unwrap_or_else(name)
    }

    fn marks_of(
        self,
        tracking: &Tracking,
        Remembered { process, .. }: &Remembered,
    ) -> Vec<MarkInfo> {
        let shown = process.marks.iter().filter_map(|carried| {
            let mark = mark_info(tracking, carried, platform::uptime())?;
            self.shown_mark(mark, carried.mark.uid, process.uid)
        });
        shown.collect()
    }

    fn sender(self, tracking: &Tracking, sender: &Remembered) -> SenderInfo {
        let process = &sender.process;
        let seen = self.sees(process, process.uid).then_some(sender);
        SenderInfo {
            pid: seen.and_then(|_| self.pid_of(process.id, &process.nesting)),
            uid: process.uid,
            command: (seen.filter(|it| it.launch.is_some() || !process.comm.is_empty()))
                .map(|it| self.command_of(it)),
            jobs: seen
                .map(|it| self.marks_of(tracking, it))
                .unwrap_or_default(),
        }
    }

    fn ended(self, tracking: &Tracking, death: &Death) -> Ended {
        let sender = death.signal.as_ref().map(|signal| &signal.sender);
        let (process, reap) = match sender {
            Some(Sender::Process(process)) => (Some(process), None),
            Some(Sender::Reap(reap)) => (reap.asked_by.as_ref(), Some(reap)),
            Some(Sender::Kernel) | None => (None, None),
        };
        let sender = process.map(|process| self.sender(tracking, process));
        let (by, cause) = match (&death.signal, death.exit.fatal_signal()) {
            _ if death.is_by_oom_killer() => {
                let cause = "the kernel's out-of-memory (OOM) killer sent it SIGKILL";
                (EndedBy::OomKiller, cause.into())
            }
            (Some(signal), _) => self.blame(death, signal, sender.as_ref()),
            (None, Some(number)) => {
                let cause = format!("the sender of its {} is not on record", name(number));
                (EndedBy::Unknown, cause)
            }
            (None, None) if death.exit.status.is_some() => {
                (EndedBy::Itself, "it exited by itself".into())
            }
            (None, None) => (
                EndedBy::Unknown,
                "its exit was not seen, so how it ended is not known".into(),
            ),
        };
        Ended {
            time: WallClock::now().format(death.at.nanos()),
            status: death.exit.status.into(),
            by,
            cause,
            sender,
            reap: reap.map(|reap| {
                let mut subject = Subject::new(&reap.target, reap.rights.uid, reap.trigger);
                self.hide_what_is_foreign(&mut subject, self.is_where(reap));
                subject
            }),
            cpu_ms: death.exit.cpu.map(|cpu| cpu.as_millis() as u64),
        }
    }

    fn is_where(self, reap: &ReapNote) -> bool {
        self.rights.sandbox.is_none() || self.rights.sandbox == reap.rights.sandbox
    }

    fn blame(
        self,
        death: &Death,
        signal: &SentSignal,
        sender: Option<&SenderInfo>,
    ) -> (EndedBy, String) {
        let (number, own) = (signal.number, death.of.process.id);
        let (by, who) = match &signal.sender {
            Sender::Reap(reap) => {
                let may_read = self.is_where(reap) && self.speaks_for(reap.rights.uid);
                let why = reap.why.as_deref().filter(|_| may_read);
                let why = why.unwrap_or(reason(reap.trigger));
                return (
                    EndedBy::Reap,
                    format!("a reap sent it {}, since {why}", name(number)),
                );
            }
            Sender::Process(sender) if sender.process.id == own && number == SIGPIPE => {
                let cause = "it wrote to a pipe or socket that nobody reads, and got SIGPIPE";
                return (EndedBy::Kernel, cause.into());
            }
            Sender::Process(sender) if sender.process.id == own => {
                return (EndedBy::Itself, format!("it sent itself {}", name(number)));
            }
            Sender::Process(_) => match sender.and_then(|sender| sender.pid) {
                Some(pid) => (EndedBy::Process, format!("pid {pid}")),
                None if self.rights.sandbox.is_some() => (
                    EndedBy::Process,
                    "a process of another user, or outside this pid namespace,".into(),
                ),
                None => (EndedBy::Process, "another user's process".into()),
            },
            Sender::Kernel if [SIGINT, SIGQUIT, SIGHUP].contains(&number) => {
                (EndedBy::Kernel, "its terminal".into())
            }
            Sender::Kernel => (EndedBy::Kernel, "the kernel".into()),
        };
        let wait = death.at.since(signal.at).as_secs_f64();
        let later = (death.exit.fatal_signal().is_none())
            .then(|| format!(", and it exited {wait:.1} s later"));
        (
            by,
            format!(
                "{who} sent it {}{}",
                name(number),
                later.unwrap_or_default()
            ),
        )
    }
}

fn name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal)
        .map_or_else(|| format!("signal {signal}"), String::from)
}

fn reason(trigger: Trigger) -> &'static str {
    match trigger {
        Trigger::Request | Trigger::Detach => "somebody asked for that",
        Trigger::Sweep => "a sweep found its job orphaned",
        Trigger::WhenExits => "the process that the reap waited for had exited",
        Trigger::WhenOrphaned => "its job's session had ended",
        Trigger::KeepExpired => "a keep had run out",
        Trigger::Orphaned => "its job was orphaned, and a policy reaps those",
        Trigger::MaxAge => "its job was past its max-age",
        Trigger::MaxMemory => "its job was over its max-memory",
        Trigger::MaxProcesses => "its job was over its max-processes",
    }
}

impl Service {
    pub(super) async fn explain_ended(
        &self,
        caller: Caller,
        pid: u32,
        unredacted: bool,
    ) -> Vec<Explanation> {
        let tracking = self.tracking.lock().await;
        let (index, clock) = (&tracking.index, WallClock::now());
        let deaths = index.deaths().all(|death| caller.knows_by_pid(pid, death));
        let mut found = Vec::new();
        for death in deaths.into_iter().take(MAX_EXPLAINED) {
            let mut explanation = self.explain_death(caller, &tracking, death);
            let mut above = death.of.process.parent;
            while explanation.ancestors.len() < MAX_FORGOTTEN_ANCESTORS
                && index.nesting(above).is_none()
                && let Some(up) = index.deaths().all(|it| it.of.process.id == above).pop()
            {
                let process = &up.of.process;
                explanation
                    .ancestors
                    .extend(caller.pid_of(above, &process.nesting).map(|pid| {
                        AncestorInfo {
                            pid,
                            started: clock.format(above.start),
                            exited: true,
                            label: caller
                                .speaks_for(process.uid)
                                .then(|| caller.command_of(&up.of)),
                        }
                    }));
                above = process.parent;
            }
            found.push((explanation, above));
        }
        drop(tracking);
        let mut explanations = Vec::new();
        for (mut explanation, above) in found {
            (explanation.ancestors).extend(self.line_from(caller, above, unredacted).await);
            explanations.push(explanation);
        }
        explanations
    }

    fn explain_death(&self, caller: Caller, tracking: &Tracking, death: &Death) -> Explanation {
        let Remembered { process, launch } = &death.of;
        let launch = launch.as_deref().filter(|it| caller.speaks_for(it.uid));
        let directory = launch.and_then(|launch| launch.directory.as_deref());
        Explanation {
            process: ProcessInfo {
                pid: caller.pid_of(process.id, &process.nesting).unwrap_or(0),
                ppid: process.parent.pid,
                uid: process.uid,
                whereabouts: Whereabouts {
                    user: self.facts.user_names.of(process.uid),
                    directory: directory.map(|path| String::from_utf8_lossy(path).into()),
                    pane_pid: None,
                },
                comm: process.comm.text().into(),
                command: caller.launched(launch).unwrap_or_default(),
                started: WallClock::now().format(process.id.start),
                cgroup: None,
                marks: caller.marks_of(tracking, &death.of),
                value_too_long: process.has(Entry::LONG_VALUE),
                usage: None,
            },
            place: Place::default(),
            basis: match process.has(Entry::SCANNED) {
                true => Basis::Scan,
                false => Basis::Lineage,
            },
            ancestors: Vec::new(),
            jobs: Vec::new(),
            origin: None,
            leak: None,
            left: None,
            ended: Some(caller.ended(tracking, death)),
        }
    }
}
