//! Requests about a job that this program started or adopted.

use std::path::PathBuf;

use anyhow::Result;

use super::link::Attempt;
use super::{
    Link, LocalService, Purpose, Unavailable, parse, say_if_daemon_is_lost, say_no_daemon,
};
use crate::config::Config;
use crate::model::{Doubt, Verdict};
use crate::protocol::{JobName, Method, ReapParams};
use crate::reap::{Children, EarlierPass, Launcher};
use crate::source::scanner::{Images, Subreaper};
use crate::{engine, source};

/// Who has been following the job.
pub enum Watcher {
    /// With the value of `--socket`.
    Daemon(Option<PathBuf>),
    OwnProbes(LocalService),
    Nobody,
}

impl Watcher {
    /// `link` keeps the connection to a daemon for the next call.
    pub fn ask<M: Method>(&self, link: &mut Option<Link>, params: &M) -> Attempt<M::Result> {
        match self {
            Self::Daemon(socket) => {
                let link =
                    link.get_or_insert_with(|| Link::new(socket.as_deref(), Purpose::CleanUp));
                link.call(params)
            }
            Self::OwnProbes(local) => Ok(Ok(parse::<M>(&local.call(params)?)?)),
            Self::Nobody => Ok(Err(Unavailable::NoDaemon)),
        }
    }
}

pub struct OwnJob<'a> {
    pub name: &'a JobName,
    pub watcher: &'a Watcher,
    /// That under which a scan leaves what the watcher would.
    pub config: &'a dyn Fn() -> Result<Config>,
    /// What we have read of our descendants' environments.
    pub images: Images,
}

impl OwnJob<'_> {
    /// The watcher's answer. If it has none, what that means for the answer of a scan.
    fn ask_watcher<M: Method>(&self, params: &M) -> Result<Result<M::Result, Option<Doubt>>> {
        Ok(self.watcher.ask(&mut None, params)?.map_err(|unavailable| {
            say_if_daemon_is_lost(&unavailable);
            unavailable.doubt()
        }))
    }

    pub fn call<M: Method>(&self, params: &M) -> Result<M::Result> {
        self.ask_watcher(params)?.or_else(|doubt| {
            parse::<M>(&LocalService::scanning((self.config)()?, None, doubt)?.call(params)?)
        })
    }

    pub fn scanner(&self, children: Children, doubt: Option<Doubt>) -> Result<LocalService> {
        let subreaper = (children != Children::Unrelated).then(|| Subreaper {
            pid: std::process::id(),
            entry: self.name.to_string().into(),
            images: self.images.clone(),
        });
        LocalService::scanning((self.config)()?, subreaper, doubt)
    }

    /// The watcher reaps the job, and then the core is told what only `launcher` knows.
    /// `was_adopted`: only a daemon can have given the command its mark.
    pub fn reap(
        &self,
        options: &ReapParams,
        mut launcher: Launcher,
        was_adopted: bool,
    ) -> Result<Verdict> {
        let mut params = ReapParams {
            marker: Some(self.name.clone()),
            ..options.clone()
        };
        let (began, mut doubt) = (source::now(), None);
        match self.ask_watcher(&params)? {
            Ok(verdict) => {
                let verdict = verdict.into();
                launcher.earlier = Some(EarlierPass { verdict, began });
                params.linger_ms = 0;
            }
            // A subreaper needs no daemon to know what is left.
            Err(_) if launcher.children == Children::WholeJob => {}
            Err(why) => (doubt, launcher.is_unmarked) = (why, launcher.is_unmarked || was_adopted),
        }
        if let Some(verdict) = engine::verdict_without_a_look(&mut launcher, params.include_kept) {
            return Ok(verdict);
        }
        let local = self.scanner(launcher.children, doubt)?;
        let reap = local.service.reap_own_job(&params, self.name, launcher);
        let verdict = local.runtime.block_on(reap)?;
        // Where nothing was left, a daemon would have said the same.
        let is_empty = verdict.names.is_empty() && verdict.doubts.is_empty();
        if matches!(self.watcher, Watcher::Nobody) && !is_empty {
            say_no_daemon("a scan can miss a keep entry");
        }
        Ok(verdict)
    }
}
