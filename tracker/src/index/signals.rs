//! The signals that live processes have been sent, of which one may turn out to have ended them.

use std::time::Duration;

use foldhash::HashMap;
use libc::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM};
use tracker_common::ProcessId;

use crate::model::{BootTime, Exit, Sender, SentSignal};

/// The different signals that are remembered for one process: the latest.
const MAX_PER_PROCESS: usize = 4;
/// How long a process may take to act on a signal that it has caught.
const REACTION_TIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Signals(HashMap<ProcessId, Vec<SentSignal>>);

fn is_from(id: ProcessId, signal: &SentSignal) -> bool {
    matches!(&signal.sender, Sender::Process(sender) if sender.process.id == id)
}

impl Signals {
    pub fn note(&mut self, target: ProcessId, signal: SentSignal) {
        let known = self.0.entry(target).or_default();
        if let Some(position) = known.iter().position(|it| it.number == signal.number) {
            let earlier = &known[position];
            // A program that has cleaned up raises the signal again, to die of it.
            let is_passed_on = is_from(target, &signal) && signal.at <= earlier.at + REACTION_TIME;
            if is_passed_on || signal.at < earlier.at {
                return;
            }
            known.remove(position);
        }
        if known.len() == MAX_PER_PROCESS {
            known.remove(0);
        }
        known.push(signal);
    }

    /// Forgets the process. Gives the signal that it died of, or else the last request to end.
    pub fn take_cause(&mut self, id: ProcessId, exit: Exit, at: BootTime) -> Option<SentSignal> {
        if self.0.is_empty() {
            return None;
        }
        let is_the_cause = |signal: &SentSignal| {
            let fits = match exit.fatal_signal() {
                Some(number) => signal.number == number,
                None if exit.status.is_none() => true,
                None => {
                    [SIGTERM, SIGINT, SIGHUP, SIGQUIT].contains(&signal.number)
                        && !is_from(id, signal)
                }
            };
            // It may have outlived any other, and died of a later one that was not reported.
            fits && (signal.number == SIGKILL || at <= signal.at + REACTION_TIME)
        };
        self.0.remove(&id)?.into_iter().rfind(is_the_cause)
    }
}

#[test]
fn only_a_kill_is_blamed_long_after() {
    let is_blamed = |number, status, seconds| {
        let (mut signals, id, at) = (
            Signals::default(),
            ProcessId::new(2, 0),
            BootTime::default(),
        );
        let sender = Sender::Kernel;
        signals.note(id, SentSignal { number, at, sender });
        let exit = Exit {
            status,
            ..Exit::default()
        };
        signals
            .take_cause(id, exit, at + Duration::from_secs(seconds))
            .is_some()
    };
    for status in [Some(SIGTERM), Some(0), None] {
        assert_eq!(
            [1, 3600].map(|wait| is_blamed(SIGTERM, status, wait)),
            [true, false]
        );
    }
    assert!(is_blamed(SIGKILL, Some(SIGKILL), 3600));
}
