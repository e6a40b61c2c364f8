//! Starting a command as a new job, and reaping that job, with whatever this host offers: the
//! daemon, else probes of our own, else a scan.

mod failure;
pub mod held_pipe;
mod meter;
pub mod relay;
mod timeline;

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::client::{self, Link, LocalService, OwnJob, Purpose, Unavailable, Watcher};
use crate::config::{Config, DEFAULT_GRACE, KEEP_VARIABLE, MarkerName, Markers};
use crate::protocol::{JobName, MarkerList, MarkersParams, Outcome, ReapParams, Verdict};
use crate::reap::{Children, Launcher};
use crate::source::scanner::Images;
use crate::source::{self, platform, random_secret};
use crate::{daemon, engine, model};
pub use failure::{cannot_run, shown_command};
pub use meter::Meter;
pub use timeline::{Recording, Span, Timeline};

/// How long what a command leaves gets to end by itself, as the reader of a pipe does.
pub const DEFAULT_LINGER: Duration = Duration::from_secs(2);

/// A marker with a value that nobody has had before.
pub fn fresh_job(name: MarkerName) -> Result<JobName> {
    let [high, low] = random_secret()?;
    Ok(JobName {
        name,
        value: format!("{high:016x}{low:016x}")
            .try_into()
            .map_err(anyhow::Error::msg)?,
    })
}

pub struct JobLaunch {
    pub job: JobName,
    watcher: Watcher,
    /// To the daemon, until [`Self::guard`] has used it.
    link: Option<Link>,
    /// Those of the watcher, which also hold for a scan.
    rules: MarkerList,
    children: Children,
    images: Images,
}

impl JobLaunch {
    /// Makes this process the job's subreaper. Call it before starting the command.
    pub fn new(socket: Option<&Path>, job: JobName) -> Result<Self> {
        Self::begin(socket, job, watch_alone)
    }

    /// For one of many small, long-lived launchers: probes of their own would tax every fork.
    pub fn without_own_probes(socket: Option<&Path>, job: JobName) -> Result<Self> {
        let launch = Self::begin(socket, job, |_, _| Watcher::Nobody)?;
        Ok(Self {
            link: None,
            ..launch
        })
    }

    fn begin(
        socket: Option<&Path>,
        job: JobName,
        watch_alone: fn(Config, &Unavailable) -> Watcher,
    ) -> Result<Self> {
        platform::keep_heap_small();
        source::reserve_reader();
        let children = match (platform::become_subreaper(), source::has_any_child()?) {
            // Children from before an `exec tracker run` are not the job's, nor are their orphans.
            (_, true) => Children::Unrelated,
            (true, false) => Children::WholeJob,
            (false, false) => Children::Members,
        };
        let mut link = Link::new(socket, Purpose::Start);
        let (watcher, rules, link) = match link.call(&MarkersParams {})? {
            Ok(rules) => (Watcher::Daemon(socket.map(Into::into)), rules, Some(link)),
            Err(unavailable) => {
                let mut config = Config::load(None)?;
                config.track(&job.name);
                let rules = MarkerList::from(&config);
                (watch_alone(config, &unavailable), rules, None)
            }
        };
        let images = Images::default();
        if !rules.sees_every_exec && !matches!(watcher, Watcher::OwnProbes(_)) {
            // The secret goes only into digests, and the entries are read as text.
            let markers = Markers::of(&rules.config_for(&job.name), [0; 2])?;
            platform::watch_execs(Arc::new(markers), images.clone());
        }
        Ok(Self {
            images,
            job,
            watcher,
            link,
            rules,
            children,
        })
    }

    /// Fails if a reap with these options would be refused, which is best known before the start.
    pub fn check(&self, options: &ReapParams) -> Result<()> {
        daemon::grace(options.grace_ms)?;
        daemon::linger(options.linger_ms)?;
        let config = self.rules.config_for(&self.job.name);
        let mut rules = options.spare.iter().map(|name| config.spare_rule(name));
        rules.try_for_each(|rule| rule.map(drop).map_err(anyhow::Error::msg))
    }

    /// Has the daemon, if there is one, reap the job once this process has exited, even by SIGKILL.
    pub fn guard(&mut self, options: &ReapParams) -> Result<()> {
        let Some(mut link) = self.link.take() else {
            return Ok(());
        };
        let params = ReapParams {
            marker: Some(self.job.clone()),
            when_exits: Some(std::process::id()),
            linger_ms: 0,
            ..options.clone()
        };
        match link.call(&params)?? {
            Verdict {
                outcome: Outcome::Unknown,
                cause: Some(cause),
                ..
            } => bail!(cause),
            _ => Ok(()),
        }
    }

    /// Starts `words`, which is not empty, as the job's command.
    pub fn spawn(&self, words: &[OsString], prepare: impl Fn(&mut Command)) -> io::Result<Child> {
        let start = |words: &[OsString]| {
            let mut command = Command::new(&words[0]);
            prepare(command.args(&words[1..]));
            self.mark(&mut command);
            crate::source::signal_actions::pass_on_sigpipe(&mut command);
            command.spawn()
        };
        start(words).or_else(|error| match error.raw_os_error() {
            // A script with no `#!` line, which shells and `timeout` run.
            Some(libc::ENOEXEC) => start(
                &[
                    &["/bin/sh", "-c", r#"exec "$0" "$@""#].map(OsString::from),
                    words,
                ]
                .concat(),
            ),
            _ => Err(error),
        })
    }

    /// Gives the command the job's mark. Keep entries go, so a launcher that was kept still cleans up.
    fn mark(&self, command: &mut Command) {
        command.env_remove(KEEP_VARIABLE);
        let keep_entries = self.rules.markers.iter().flat_map(|marker| &marker.keep);
        for (name, value) in keep_entries.filter_map(|entry| entry.split_once('=')) {
            if std::env::var_os(name).is_some_and(|ours| ours == value) {
                command.env_remove(name);
            }
        }
        command.env(&*self.job.name, &*self.job.value);
    }

    /// `launcher` is what the caller knows of the job, beyond what this does.
    pub fn reap(&self, options: &ReapParams, launcher: Launcher) -> Result<model::Verdict> {
        let launcher = Launcher {
            children: self.children,
            ..launcher
        };
        self.with_own_job(|job| job.reap(options, launcher, false))
    }

    fn with_own_job<T>(&self, work: impl FnOnce(&OwnJob) -> T) -> T {
        work(&OwnJob {
            name: &self.job,
            watcher: &self.watcher,
            config: &|| Ok(self.rules.config_for(&self.job.name)),
            images: self.images.clone(),
        })
    }

    fn scanner(&self) -> Result<LocalService> {
        self.with_own_job(|job| job.scanner(self.children, None))
    }

    fn sees_every_exec(&self) -> bool {
        self.rules.sees_every_exec || matches!(self.watcher, Watcher::OwnProbes(_))
    }

    /// Reads the events of probes of our own while the command runs, since some are on no map.
    pub fn follow_own_probes(self: &Arc<Self>) {
        let launch = self.clone();
        if let Watcher::OwnProbes(_) = self.watcher {
            // With no room for a thread, leftovers only go without their tests' names.
            let _ = std::thread::Builder::new().spawn(move || {
                if let Watcher::OwnProbes(local) = &launch.watcher {
                    let _ = local.follow();
                }
            });
        }
    }

    /// Reaps the job while its command still runs, and ends that whatever else fails or keeps it.
    pub fn cut_short(&self, options: &ReapParams, command: &Child) -> Result<model::Verdict> {
        let grace = options
            .grace_ms
            .map_or(DEFAULT_GRACE, Duration::from_millis);
        let end_command = || engine::end_child(command, grace);
        let reap = || self.reap(options, Launcher::default());
        let cannot_wait = match &self.watcher {
            Watcher::Daemon(socket) => {
                let link = Link::new(socket.as_deref(), Purpose::CleanUp);
                link.hesitates()?.unwrap_or(false)
            }
            Watcher::OwnProbes(_) | Watcher::Nobody => false,
        };
        if cannot_wait {
            return Ok(end_command().merge(reap()?));
        }
        let (reaped, ended) = (reap(), end_command());
        Ok(reaped?.merge(ended))
    }
}

fn watch_alone(config: Config, reason: &Unavailable) -> Watcher {
    client::say_if_daemon_is_lost(reason);
    LocalService::probing_descendants(config).map_or(Watcher::Nobody, Watcher::OwnProbes)
}
