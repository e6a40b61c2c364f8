//! Whose a job's name is: a project's, and within it perhaps one MCP session's.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Where a job was started from, or where a caller is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub project: Option<String>,
    pub session: Option<String>,
}

/// What a job is to a caller, nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It was started by the caller's session, or like the caller in this project with none.
    Own,
    /// It is this project's, and no live session's.
    Project,
    OtherSession,
    OtherProject,
}

impl Scope {
    pub fn of_current_dir() -> Self {
        // Only the shell still knows the name of a directory that has been deleted.
        let named = || std::env::var_os("PWD").map(PathBuf::from);
        let dir = std::env::current_dir().ok().or_else(named);
        Self {
            project: dir.as_deref().map(project_of),
            session: None,
        }
    }

    pub fn standing_of(
        &self,
        job: &Self,
        is_kept: bool,
        is_live: impl Fn(&str) -> bool,
    ) -> Standing {
        match (&self.session, &job.session) {
            (Some(own), Some(its)) if own == its => Standing::Own,
            _ if self.project != job.project => Standing::OtherProject,
            (None, None) => Standing::Own,
            (Some(_), None) => Standing::Project,
            // What ended with one session is nothing that the next has asked for.
            (Some(_), Some(_)) if !is_kept => Standing::OtherSession,
            (_, Some(its)) if is_live(its) => Standing::OtherSession,
            (_, Some(_)) => Standing::Project,
        }
    }
}

/// The git worktree around `dir`, or else `dir`.
pub fn project_of(dir: &Path) -> String {
    let dir = dir.canonicalize().unwrap_or_else(|_| dir.into());
    // In a linked worktree or a submodule, `.git` is a file.
    let is_top = |dir: &&Path| dir.join(".git").is_file() || dir.join(".git/HEAD").exists();
    let project = dir.ancestors().find(is_top).unwrap_or(&dir);
    match project.to_str() {
        Some(path) => path.into(),
        None => project.as_os_str().as_bytes().escape_ascii().to_string(),
    }
}
