//! Puts each reap that has ended into the log, the metrics and the history.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::row::{Namespaces, Private, Row};
use crate::classify::escape::printable;
use crate::daemon::metrics::activity::Activity;
use crate::engine::store::EXCERPT;
use crate::engine::{Journal, RECORDED_LEFTOVERS, Report, Store};
use crate::model::{self, Outcome};
use crate::protocol::time::WallClock;
use crate::protocol::{PastReap, Subject, Verdict};
use crate::source::platform;

/// The pids in each list of an entry.
const MAX_LISTED: usize = 32;
/// Of a command or a directory.
const MAX_TEXT_BYTES: usize = 256;
/// Those of one reap who each get their part of it.
const MAX_USERS: usize = 256;

pub struct Recorder {
    pub store: Option<Arc<Store>>,
    pub activity: Arc<Activity>,
}

impl Journal for Recorder {
    fn record(&self, report: Report) -> BoxFuture<'_, ()> {
        self.activity.reaped(&report);
        Box::pin(self.write(report))
    }
}

impl Recorder {
    /// A reap that found nothing leaves no entry. The store logs its own failures.
    async fn write(&self, report: Report) {
        let (Some(store), verdict) = (&self.store, &report.verdict) else {
            return;
        };
        let signalled = BTreeSet::from_iter(verdict.signalled());
        let is_idle = verdict.outcome() == Outcome::Clean && signalled.is_empty();
        if is_idle && verdict.spared.is_empty() && report.reap.why.is_none() {
            return;
        }
        let row = row(&report, verdict.clone());
        let PastReap {
            subject,
            result,
            why,
            ..
        } = &row.reap;
        let action = if report.report_only {
            "would reap"
        } else {
            "reaped"
        };
        tracing::info!(
            job = %printable(&subject.to_string()), uid = subject.uid, trigger = ?subject.trigger, outcome = ?result.outcome,
            signalled = signalled.len(), survivors = verdict.survivors.len(), spared = verdict.spared.len(),
            cause = result.cause.as_deref(), why = why.as_deref().map(printable).as_deref(), "{action}"
        );
        let job_uid = subject.job.as_ref().map_or(subject.uid, |job| job.uid);
        let _ = store.add_history(subject.uid, job_uid, row.write()).await;

        let touched = signalled
            .into_iter()
            .filter_map(|pid| verdict.holdings.get(&pid));
        let mut others = BTreeSet::from_iter(touched.map(|holding| holding.uid));
        others.retain(|uid| ![subject.uid, job_uid].contains(uid));
        for uid in others.into_iter().take(MAX_USERS) {
            let excerpt = self::row(&report, part_of(verdict, uid));
            let _ = store.add_history(uid, EXCERPT, excerpt.write()).await;
        }
    }
}

fn part_of(verdict: &model::Verdict, uid: u32) -> model::Verdict {
    let holding = |pid: &u32| {
        verdict
            .holdings
            .get(pid)
            .filter(|holding| holding.uid == uid)
    };
    let mut part = verdict.clone();
    part.terminated.retain(|pid| holding(pid).is_some());
    part.killed.retain(|pid| holding(pid).is_some());
    part.survivors.retain(|left| holding(&left.pid).is_some());
    part.leftovers.retain(|one| one.uid == Some(uid));
    (part.spared, part.doubts, part.remark, part.outside) = Default::default();
    let freed = part
        .stopped_or_to_stop()
        .into_iter()
        .filter_map(|pid| holding(&pid));
    part.freed_bytes = freed.map(|holding| holding.memory_bytes).sum();
    part
}

fn row(report: &Report, verdict: model::Verdict) -> Row {
    let (note, stopped) = (&report.reap, verdict.stopped_or_to_stop());
    let mut shares = BTreeMap::<u32, (usize, u64)>::new();
    for holding in stopped.iter().filter_map(|pid| verdict.holdings.get(pid)) {
        if shares.len() < MAX_USERS || shares.contains_key(&holding.uid) {
            let (count, bytes) = shares.entry(holding.uid).or_default();
            (*count, *bytes) = (*count + 1, *bytes + holding.memory_bytes);
        }
    }
    let (result, omitted) = abridge(Verdict::with_leftovers(verdict, |_| true));
    let sandbox = note.rights.sandbox;
    let namespaces = (sandbox.is_some() || !result.nestings.is_empty()).then(|| Namespaces {
        sandbox: sandbox.map(|it| (it.namespace, it.init.pid, it.init.start)),
        began: report.began.nanos(),
        nestings: result.nestings.clone(),
    });
    Row {
        reap: PastReap {
            time: WallClock::now().format(platform::uptime()),
            subject: Subject::new(&note.target, note.rights.uid, note.trigger),
            report_only: report.report_only,
            result,
            omitted,
            stopped: Some(stopped.len()),
            why: note.why.clone(),
        },
        private: Private { namespaces, shares },
    }
}

fn abridge(mut verdict: Verdict) -> (Verdict, usize) {
    fn cut<T>(list: &mut Vec<T>) -> usize {
        list.drain(list.len().min(MAX_LISTED)..).len()
    }
    let signalled = verdict.terminated.iter_mut().chain(&mut verdict.killed);
    let signalled: usize = signalled.map(cut).sum();
    let omitted = signalled + cut(&mut verdict.survivors) + cut(&mut verdict.spared);
    let mut listed = verdict.signalled();
    listed.extend(verdict.left().map(|left| left.pid));
    verdict.names.retain(|pid, _| listed.contains(pid));
    verdict.nestings.retain(|pid, _| listed.contains(pid));
    verdict.leftovers.truncate(RECORDED_LEFTOVERS);
    for leftover in &mut verdict.leftovers {
        // It comes from an environment, and nothing of one is stored.
        leftover.test = None;
        leftover.ports.truncate(MAX_LISTED);
        for text in leftover.directory.iter_mut().chain([&mut leftover.command]) {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        }
    }
    (verdict, omitted)
}
