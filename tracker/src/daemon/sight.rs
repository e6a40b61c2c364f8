//! How much of a command line, and of a mark, a caller is shown.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use super::{Caller, Service};
use crate::classify::label;
use crate::classify::redact::{self, HIDDEN};
use crate::index::Process;
use crate::protocol::{JobLabel, MarkInfo, Subject};
use crate::source::facts::Fact;
use crate::source::platform::Table;

/// What one answer shows of the command lines of the processes that its caller [sees](Caller::sees).
/// Another user's is always redacted, and hidden if the caller could not read it without us.
pub struct Sight<'a> {
    pub caller: Caller,
    unredacted: bool,
    table: &'a Table,
    /// Few answers hold another user's process, so it is read when the first is met.
    hides_others: OnceLock<bool>,
}

impl Service {
    pub fn sight(&self, caller: Caller, unredacted: bool) -> Sight<'_> {
        Sight {
            caller,
            unredacted,
            table: self.facts.table(),
            hides_others: OnceLock::new(),
        }
    }
}

impl Sight<'_> {
    /// Whether the command line, and all that is told from it, is withheld.
    pub fn hides(&self, fact: &Fact) -> bool {
        let hides_others = || self.table.hides_others_from(self.caller.pid);
        !self.caller.speaks_for(fact.details.uid) && *self.hides_others.get_or_init(hides_others)
    }

    fn shows_secrets(&self, fact: &Fact) -> bool {
        self.unredacted && self.caller.speaks_for(fact.details.uid)
    }

    /// `None` if it is hidden.
    pub fn command(&self, fact: &Fact) -> Option<Arc<str>> {
        if self.shows_secrets(fact) {
            return Some(redact::unredacted(&fact.details.argv()).into());
        }
        (!self.hides(fact)).then(|| fact.redacted_command())
    }

    /// The short form of a command line, or `[comm]` if there is none to show.
    pub fn label(&self, process: &Process, fact: Option<&Fact>) -> Arc<str> {
        match fact.filter(|fact| !fact.details.command.is_empty() && !self.hides(fact)) {
            Some(fact) if self.shows_secrets(fact) => {
                label::label(&fact.details.argv(), false).into()
            }
            Some(fact) => fact.redacted_label(),
            None => {
                let comm = fact.map_or(process.comm, |fact| fact.details.comm);
                comm.bracketed().into()
            }
        }
    }

    /// What the caller's own text may be matched against. A match with more than they are shown
    /// would spell out another user's secret, one letter a request.
    pub fn argv<'f>(&self, fact: &'f Fact) -> Vec<Cow<'f, [u8]>> {
        if self.caller.speaks_for(fact.details.uid) {
            return fact.details.argv().into_iter().map(Cow::from).collect();
        }
        Vec::from_iter(
            self.command(fact)
                .map(|line| line.as_bytes().to_vec().into()),
        )
    }
}

impl Caller {
    /// What is shown of a mark of the user `owner`, on a process of the user `uid`. Of another
    /// user's mark, the caller learns only that their own process carries it.
    pub fn shown_mark(self, mark: MarkInfo, owner: u32, uid: u32) -> Option<MarkInfo> {
        if self.speaks_for(owner) {
            return Some(mark);
        }
        (self.uid() == uid).then(|| MarkInfo {
            value: HIDDEN.into(),
            id: None,
            ..mark
        })
    }

    /// `is_from_here`: the reap was not asked for outside the caller's sandbox.
    pub fn hide_what_is_foreign(self, subject: &mut Subject, is_from_here: bool) {
        if let Some(job) = &mut subject.job {
            self.hide_foreign_value(job);
            subject.id.take_if(|_| !self.speaks_for(job.uid));
            return;
        }
        // Any other selector may hold a path or a marker's value.
        let is_a_port = |text: &str| {
            text.strip_prefix("port ")
                .is_some_and(|it| it.parse::<u16>().is_ok())
        };
        let is_plain = subject.selection.as_deref().is_none_or(is_a_port);
        if !is_from_here || !(is_plain || self.speaks_for(subject.uid)) {
            (subject.under, subject.selection) = (None, Some("asked for elsewhere".into()));
        }
    }

    pub fn hide_foreign_value(self, job: &mut JobLabel) {
        if !self.speaks_for(job.uid) {
            job.value = HIDDEN.into();
        }
    }
}
