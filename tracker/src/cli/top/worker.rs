//! Asks the daemon on a thread of its own, so that keys work while a scan or a reap takes its time.

use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};

use anyhow::{Result, bail};
use foldhash::HashMap;

use super::item::Key;
use crate::cli::overview::Overview;
use crate::cli::tmux;
use crate::client::Backend;
use crate::protocol::{ReapParams, SummaryParams, Tree, TreeParams, Verdict};

pub enum Request {
    Update,
    Tree(Key),
    Preview(Key),
    /// With the plan that was shown.
    Reap(Key, Box<Verdict>),
}

pub enum Answer {
    Update(Result<Update>),
    Tree(Key, Result<Box<Tree>>),
    Preview(Key, Result<Verdict>),
    Reaped(Key, Result<Verdict>),
}

pub struct Update {
    pub overview: Overview,
    pub pane_names: HashMap<u32, String>,
}

impl Update {
    pub fn fetch(backend: &mut Backend, params: &SummaryParams) -> Result<Self> {
        let overview = Overview::fetch(backend, params)?;
        Ok(Self {
            pane_names: tmux::names(overview.whereabouts()),
            overview,
        })
    }
}

/// It has one request at a time.
pub struct Worker {
    requests: SyncSender<Request>,
    answers: Receiver<Answer>,
    is_busy: bool,
}

impl Worker {
    pub fn start(mut backend: Backend, params: SummaryParams) -> Self {
        let ((requests, asked), (answered, answers)) = (sync_channel(1), sync_channel(1));
        std::thread::spawn(move || {
            asked
                .iter()
                .try_for_each(|request| answered.send(answer(&mut backend, &params, request)).ok())
        });
        Self {
            requests,
            answers,
            is_busy: false,
        }
    }

    pub fn is_idle(&self) -> bool {
        !self.is_busy
    }

    pub fn ask(&mut self, request: Request) {
        self.is_busy = true;
        // A worker that has gone shows in `answer`.
        let _ = self.requests.send(request);
    }

    pub fn answer(&mut self) -> Result<Option<Answer>> {
        match self.answers.try_recv() {
            Ok(answer) => {
                self.is_busy = false;
                Ok(Some(answer))
            }
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Disconnected) => bail!("the thread that asks the daemon has ended"),
        }
    }
}

fn answer(backend: &mut Backend, params: &SummaryParams, request: Request) -> Answer {
    match request {
        Request::Update => Answer::Update(Update::fetch(backend, params)),
        Request::Tree(key) => {
            let selection = key.selection();
            let tree = backend.call(&TreeParams {
                pid: selection.under,
                marker: selection.marker,
                job: selection.job,
                uid: selection.uid,
                unredacted: params.unredacted,
                ..TreeParams::default()
            });
            Answer::Tree(key, tree.map(Box::new))
        }
        Request::Preview(key) => {
            let plan = backend.call(&ReapParams {
                dry_run: true,
                describe: true,
                ..key.selection().into()
            });
            Answer::Preview(key, plan)
        }
        Request::Reap(key, plan) => {
            let result = backend.call(&ReapParams {
                under_start: plan.under_start,
                plan: plan.plan,
                ..key.selection().into()
            });
            Answer::Reaped(key, result)
        }
    }
}
