//! The flags with which `ps`, `leaks`, `check` and `reap` are told what they are about.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::UsageError;
use super::output::say;
use super::users::User;
use crate::client::Backend;
use crate::protocol::{FileName, JobName, ListParams, Selection};
use crate::source::client_path;

const HEADING: &str = "Selectors (all that are given must hold)";
/// The arguments of which each selects something by itself.
pub const ARGUMENTS: [&str; 8] = [
    "marker",
    "job",
    "under",
    "cgroup",
    "container",
    "dir",
    "port",
    "file",
];

#[derive(clap::Args)]
pub struct SelectorArgs {
    /// The job that has this mark
    #[arg(long, value_name = "NAME=VALUE", help_heading = HEADING)]
    pub marker: Option<String>,
    /// The job that has this id, as `tracker jobs` shows it
    #[arg(long, value_name = "ID", help_heading = HEADING)]
    job: Option<String>,
    /// This process, even if it has exited, and all that it started
    #[arg(long, value_name = "PID", help_heading = HEADING)]
    under: Option<u32>,
    /// What is in this v2 cgroup or below it
    #[arg(long, value_name = "PATH", help_heading = HEADING)]
    cgroup: Option<String>,
    /// What is in the container whose id begins with ID
    #[arg(long, value_name = "ID", help_heading = HEADING)]
    container: Option<String>,
    /// What was started in, or is now in, this directory or below it
    #[arg(long, value_name = "PATH", help_heading = HEADING)]
    dir: Option<PathBuf>,
    /// What listens on this TCP or UDP port, and all that it started
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..), help_heading = HEADING)]
    port: Option<u16>,
    /// What has this file open, and all that it started
    #[arg(long, value_name = "PATH", help_heading = HEADING)]
    file: Option<PathBuf>,
    /// Only what belongs to this user, by name or uid
    #[arg(long, visible_alias = "uid", value_name = "NAME", help_heading = HEADING)]
    user: Option<User>,
}

impl SelectorArgs {
    pub fn uid(&self) -> Option<u32> {
        self.user.map(|user| user.0)
    }

    pub fn marker(&self) -> Result<Option<JobName>> {
        let marker = self.marker.as_deref().map(str::parse).transpose();
        Ok(marker.map_err(|error| UsageError(format!("--marker: {error}")))?)
    }

    /// Whether it picks processes by what they descend from, which a daemon knows better.
    pub fn follows_descent(&self) -> bool {
        let names_a_job = self.marker.is_some() || self.job.is_some();
        let has_holders = self.port.is_some() || self.file.is_some();
        names_a_job || has_holders || self.under.is_some() || self.dir.is_some()
    }

    /// Looks the paths up, since the daemon opens none.
    pub fn resolve(&self, backend: &mut Backend) -> Result<Selection> {
        let dir = self.dir.as_deref().map(|path| directory(path, backend));
        let selection = Selection {
            marker: self.marker()?,
            job: self.job.clone(),
            under: self.under,
            cgroup: self.cgroup.clone(),
            container: self.container.clone(),
            dir: dir.transpose()?,
            port: self.port,
            file: self.file.as_deref().map(file).transpose()?,
            uid: self.uid(),
        };
        if selection.dir.is_some() || selection.file.is_some() {
            say_whose_are_searched();
        }
        Ok(selection)
    }
}

pub fn say_whose_are_searched() {
    if !rustix::process::geteuid().is_root() {
        say("searching only the processes that you may see");
    }
}

pub fn file(path: &Path) -> Result<FileName> {
    let id = client_path::file(path).map_err(refuse)?;
    Ok(FileName {
        path: std::path::absolute(path)?.to_string_lossy().into(),
        device: id.device,
        inode: id.inode,
    })
}

/// One that was deleted can still have processes in it. If it has none, it may be mistyped.
fn directory(path: &Path, backend: &mut Backend) -> Result<String> {
    let directory = client_path::directory(path).map_err(refuse)?;
    if !directory.exists {
        let inside = backend.call(&ListParams {
            dir: Some(directory.path.clone()),
            ..ListParams::default()
        })?;
        if inside.processes.is_empty() && inside.complete {
            let path = path.display();
            let message = format!("{path}: no such directory, and no process is left in it");
            return Err(UsageError(message).into());
        }
    }
    Ok(directory.path)
}

/// A file system that hangs is no mistake of the user's.
fn refuse(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::TimedOut => error.into(),
        _ => UsageError(error.to_string()).into(),
    }
}
