//! Finds and reaps a job's processes: through the daemon if one answers, else by a scan.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::cleanup::Cleanup;
use super::job::Job;
use super::process::{self, HeldProcess};
use super::record::{Exit, Record, timestamp};
use super::{StopOptions, rules};
use crate::client::{self, Link, OwnJob, Purpose, Unavailable, Watcher};
use crate::config::JOB_MARKER;
use crate::launch::JobLaunch;
use crate::model::{self, Doubt};
use crate::protocol::{
    AdoptParams, Basis, CheckParams, ExitStatus, JobName, ListParams, MarkersParams, Outcome,
    ProcessInfo, ReapParams, WaitParams,
};
use crate::reap::Launcher;
use crate::source::platform;

const RECONNECT: Duration = Duration::from_millis(200);
/// How long the daemon gets to tell the status of a process that has ended.
const STATUS_PATIENCE: Duration = Duration::from_secs(5);

pub fn job_name(job: &Record) -> Result<JobName> {
    format!("{JOB_MARKER}={}", job.mark)
        .parse()
        .map_err(anyhow::Error::msg)
}

#[derive(Clone)]
pub struct Members {
    socket: Option<PathBuf>,
    /// In the supervisor of a started job, which as a subreaper knows more than any scan.
    launch: Option<Arc<JobLaunch>>,
}

impl Members {
    pub fn new(socket: Option<PathBuf>) -> Result<Self> {
        // A supervisor does not stay in its directory.
        let absolute = |path: PathBuf| {
            if path == Path::new(client::NO_SOCKET) {
                Ok(path)
            } else {
                std::path::absolute(path)
            }
        };
        Ok(Self {
            socket: socket.map(absolute).transpose()?,
            launch: None,
        })
    }

    pub fn socket(&self) -> Option<&Path> {
        self.socket.as_deref()
    }

    pub fn link(&self, purpose: Purpose) -> Link {
        Link::new(self.socket(), purpose)
    }

    /// Stores the rules of the daemon, if one serves us, for whenever a scan has to stand in for it.
    pub fn save_rules(&self, job: &Job) -> Result<()> {
        match self.link(Purpose::Start).call(&MarkersParams {})? {
            Ok(rules) => rules::save(&job.dir, &rules),
            Err(_) => Ok(()),
        }
    }

    /// Makes this process the subreaper of the job that it is about to start.
    pub fn launch(&mut self, job: &Record) -> Result<Arc<JobLaunch>> {
        let launch = JobLaunch::without_own_probes(self.socket(), job_name(job)?)?;
        Ok(self.launch.insert(Arc::new(launch)).clone())
    }

    fn with_own_job<T>(&self, job: &Job, ask: impl FnOnce(OwnJob) -> Result<T>) -> Result<T> {
        ask(OwnJob {
            name: &job_name(&job.record)?,
            watcher: &Watcher::Daemon(self.socket.clone()),
            config: &|| rules::config(&job.dir),
            images: Default::default(),
        })
    }

    /// Has the daemon, if there is one, give an adopted process and its descendants the mark.
    pub fn adopt(&self, job: &Record, process: &HeldProcess) -> Result<()> {
        let (mut link, pid) = (self.link(Purpose::Start), process.id.pid);
        let Ok(below) = link.call(&ListParams {
            under: Some(pid),
            ..ListParams::default()
        })?
        else {
            return Ok(());
        };
        // The daemon goes by birth, so it knows of ancestors that are no longer our parents.
        if below
            .processes
            .iter()
            .any(|info| info.pid == std::process::id())
        {
            return Err(process::own_ancestor(pid).into());
        }
        let adopted = link.call(&AdoptParams {
            marker: job_name(job)?,
            pid,
            keep: job.kept,
        });
        match adopted.and_then(|attempt| Ok(attempt?)) {
            Err(error) if !process.has_ended() => Err(error),
            _ => Ok(()),
        }
    }

    /// Waits for an adopted process, which is `None` if it has ended already. Only its parent and
    /// the exit probe see its status.
    pub fn wait(&self, pid: u32, process: Option<HeldProcess>) -> Exit {
        let (process, members, (report, status)) =
            (Arc::new(process), self.clone(), mpsc::channel());
        let watched = process.clone();
        // On a thread of its own, since a daemon that hangs must not hide the end.
        let _ = thread::Builder::new().spawn(move || {
            let mut link = members.link(Purpose::CleanUp);
            let mut goes_on = !matches!(link.connect(), Ok(Err(Unavailable::NoDaemon)));
            while goes_on {
                goes_on = (*watched)
                    .as_ref()
                    .is_some_and(|process| !process.has_ended());
                // The pid is another's now, whose status would be an invention.
                if !goes_on && !matches!(HeldProcess::open(pid), Ok(None)) {
                    return;
                }
                match link.call(&WaitParams { pid }) {
                    Ok(Ok(status)) => (_, goes_on) = (report.send(status), false),
                    _ if goes_on => thread::sleep(RECONNECT),
                    _ => {}
                }
            }
        });
        process.iter().for_each(HeldProcess::wait);
        match status.recv_timeout(STATUS_PATIENCE).unwrap_or_default() {
            ExitStatus {
                exit_code: Some(code),
                ..
            } => Exit::Code(code),
            ExitStatus {
                signal: Some(signal),
                ..
            } => Exit::Signal(signal),
            _ => Exit::Unknown,
        }
    }

    /// The job's processes, with their ports if `usage` is asked for. Some may come twice.
    pub fn list(&self, job: &Job, usage: bool) -> Result<Vec<ProcessInfo>> {
        self.with_own_job(job, |own| {
            let marker = Some(own.name.clone());
            let params = ListParams {
                usage,
                ..ListParams::default()
            };
            let mut found = own.call(&ListParams {
                marker,
                ..params.clone()
            })?;
            // A scan misses a member that has no marker, but finds it below the subreaper.
            // The record's pids hold only while the command runs, and in its pid namespace.
            let command = process::command_of(&job.record)?.filter(|&id| !platform::is_gone(id));
            let top = command.and_then(|command| match job.record.adopted {
                true => Some(command.pid),
                false => job.record.supervisor_pid,
            });
            if found.basis == Basis::Scan && top.is_some() {
                // This fails if the job has just ended.
                let below = own.call(&ListParams {
                    under: top,
                    ..params
                });
                found
                    .processes
                    .extend(below.into_iter().flat_map(|below| below.processes));
            }
            Ok(found.processes)
        })
    }

    /// For a job with no supervisor: false only if nothing of it is found, beyond doubt.
    pub fn may_be_running(&self, job: &Job) -> bool {
        let is_clean = |own: OwnJob| {
            let found = own.call(&CheckParams {
                marker: Some(own.name.clone()),
                ..CheckParams::default()
            })?;
            Ok(found.outcome == Outcome::Clean)
        };
        !(process::command_of(&job.record)
            .is_ok_and(|command| command.is_none_or(platform::is_gone))
            && self.with_own_job(job, is_clean).unwrap_or(false))
    }

    pub fn reap(&self, job: &Job, options: StopOptions) -> Cleanup {
        let params = ReapParams {
            grace_ms: Some(options.grace.as_millis() as u64),
            include_kept: options.include_kept,
            force: options.force,
            linger_ms: options.linger.as_millis() as u64,
            limit: job.record.exceeded.as_ref().map(|exceeded| exceeded.limit),
            ..ReapParams::default()
        };
        let reaped = what_is_known(&job.record).and_then(|launcher| match &self.launch {
            Some(launch) => launch.reap(&params, launcher),
            None => self.with_own_job(job, |own| own.reap(&params, launcher, job.record.adopted)),
        });
        // A job whose command still runs must not pass for one that has ended.
        let failed = |error| {
            let command = process::command_of(&job.record).ok().flatten();
            let running = command.filter(|&id| !platform::is_gone(id));
            let left = running.map(|id| model::Left::new(id.pid, model::Reason::Running));
            model::Verdict {
                survivors: Vec::from_iter(left),
                ..model::Verdict::unknown(Doubt::source(error))
            }
        };
        reaped.unwrap_or_else(failed).into()
    }
}

/// What the record tells of the job's processes.
fn what_is_known(job: &Record) -> Result<Launcher> {
    let mut left_before = Vec::new();
    for left in job.cleanup.iter().flat_map(|cleanup| &cleanup.spared) {
        let is_of_the_job = |process: &HeldProcess| Some(timestamp(process.started())) <= job.ended;
        let process = HeldProcess::open(left.pid)?.filter(is_of_the_job);
        left_before.extend(process.map(|process| (process.id, left.reason)));
    }
    Ok(Launcher {
        command: process::command_of(job)?,
        left_before,
        is_unmarked: job.adopted && job.identity.is_none(),
        ..Launcher::default()
    })
}
