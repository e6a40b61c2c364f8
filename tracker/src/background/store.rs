//! Where one user's jobs live on disk. Nobody else can enter it.
//!
//! | path | holds |
//! | --- | --- |
//! | `jobs/` | is locked while a job is added, forgotten, or amended by anyone but its supervisor |
//! | `jobs/ID/` | is locked by the supervisor until the job has finished. The kernel frees the lock however the supervisor ends |
//! | `jobs/ID/record.json` | a [`Record`], padded with spaces |
//! | `jobs/ID/record.next` | room for the next record, so that it can be saved on a full disk |
//! | `jobs/ID/rules.json` | the daemon's answer to `daemon.markers` when the job began, if there was a daemon |
//! | `jobs/ID/control` | the supervisor's socket |
//! | `jobs/ID/stdout.N`, ... | the [logs](super::log) |
//! | `jobs/ID/terminal/` | for a job on a terminal, a second log with the bytes as they were sent |
//! | `sessions/ID/` | is locked by the MCP server of that session while it runs |
//! | `notices/` | the [queue of notices](super::queue) |

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::job::{Job, is_beyond_repair, is_locked, read_record};
use super::queue::Queue;
use super::record::Record;
use super::scope::{Scope, Standing};
use super::{Pace, Refused};

/// Finished jobs, for each project and each live session.
const REMEMBERED_IN_A_SCOPE: usize = 50;
const MOST_REMEMBERED: usize = 256;
const MOST_RUNNING: usize = 256;
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

pub fn private_file(path: &Path) -> io::Result<File> {
    File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)
}

/// A directory whose record cannot be read, and the cause.
pub type Unreadable = (PathBuf, anyhow::Error);

pub type Location = (OsString, Option<OsString>);

#[derive(Clone)]
pub struct Store {
    /// Takes new jobs.
    root: PathBuf,
    /// Is only read and cleared.
    second_root: Option<PathBuf>,
}

impl Store {
    /// `$TRACKER_BG_DIR`, or `tracker/bg` in the user's state directory.
    ///
    /// The one in the home directory comes before `$XDG_STATE_HOME`, because MCP clients pass a
    /// server `HOME` and not that variable, and the server must find the jobs that a shell does.
    pub fn of_user() -> Result<Self> {
        let variable = |name| {
            std::env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let in_state = |state: Option<PathBuf>| Some(state?.join("tracker/bg"));
        let (first, second) = match variable("TRACKER_BG_DIR") {
            Some(root) => (Some(root), None),
            None => (
                in_state(std::env::home_dir().map(|home| home.join(".local/state"))),
                in_state(variable("XDG_STATE_HOME")),
            ),
        };
        let first = first
            .context(Refused::new(
                "no home directory to keep jobs in: set TRACKER_BG_DIR",
            ))
            .and_then(|root| prepare(&root));
        let (root, second_root) = match (first, second) {
            (Err(_), Some(second)) => (prepare(&second)?, None),
            (first, second) => {
                let root = first?;
                let second = second.filter(|second| second.join("jobs").is_dir());
                let second = second.and_then(|second| prepare(&second).ok());
                let is_another =
                    |second: &PathBuf| second.canonicalize().ok() != root.canonicalize().ok();
                let second = second.filter(is_another);
                (root, second)
            }
        };
        Ok(Self { root, second_root })
    }

    /// For [`Self::at`] in a supervisor, which may have another directory than its client.
    pub fn location(&self) -> Location {
        (
            self.root.clone().into(),
            self.second_root.clone().map(Into::into),
        )
    }

    pub fn at((root, second_root): Location) -> Self {
        Self {
            root: root.into(),
            second_root: second_root.map(Into::into),
        }
    }

    fn each(&self, folder: &str) -> impl Iterator<Item = PathBuf> {
        std::iter::once(&self.root)
            .chain(&self.second_root)
            .map(move |root| root.join(folder))
    }

    fn jobs_dir(&self) -> PathBuf {
        self.root.join("jobs")
    }

    pub fn notices(&self) -> Queue {
        let mut dirs = self.each("notices");
        Queue::new(dirs.next().unwrap_or_default(), dirs.next())
    }

    /// The session is live for as long as the result is held.
    pub fn hold_session(&self, id: &str) -> Result<File> {
        let (_store, sessions) = (self.lock()?, self.root.join("sessions"));
        let earlier = fs::read_dir(&sessions).into_iter().flatten().flatten();
        for ended in earlier.filter(|session| !is_locked(&session.path())) {
            let _ = fs::remove_dir(ended.path());
        }
        let dir = sessions.join(id);
        let hold = || -> io::Result<File> {
            DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            let lock = File::open(&dir)?;
            lock.lock().map(|()| lock)
        };
        hold().with_context(|| format!("cannot create {}", dir.display()))
    }

    pub fn is_live(&self, session: &str) -> bool {
        is_locked(&self.root.join("sessions").join(session))
    }

    /// What a job is to a caller in the scope `viewer`.
    pub fn standing(&self, viewer: &Scope, job: &Record) -> Standing {
        viewer.standing_of(&job.scope, job.kept, |session| self.is_live(session))
    }

    pub fn lock(&self) -> Result<File> {
        let dir = self.jobs_dir();
        let lock = File::open(&dir).with_context(|| format!("cannot open {}", dir.display()))?;
        let (deadline, mut pace) = (Instant::now() + LOCK_PATIENCE, Pace::default());
        loop {
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => pace.pause(),
                result => {
                    return result
                        .map(|()| lock)
                        .with_context(|| format!("cannot lock {}", dir.display()));
                }
            }
        }
    }

    /// The jobs, oldest first.
    pub fn read(&self) -> Result<(Vec<Job>, Vec<Unreadable>)> {
        let (mut jobs, mut unreadable) = (Vec::new(), Vec::new());
        for dir in self.each("jobs") {
            let unlisted = || format!("cannot read {}", dir.display());
            for entry in fs::read_dir(&dir).with_context(unlisted)? {
                let dir = entry?.path();
                match read_record(&dir) {
                    Ok(record) => jobs.push(Job { dir, record }),
                    Err(error) => unreadable.push((dir, error)),
                }
            }
        }
        jobs.sort_by(|a, b| a.record.created.cmp(&b.record.created));
        Ok((jobs, unreadable))
    }

    /// That of the job with this id, if it is still remembered.
    pub fn record(&self, id: &str) -> Option<Record> {
        self.each("jobs")
            .find_map(|jobs| read_record(&jobs.join(id)).ok())
    }

    /// Adds a job, and returns with it the lock that marks the caller as its supervisor.
    pub fn add(&self, record: Record) -> Result<(Job, File)> {
        let _store = self.lock()?;
        let (mut running, _) = self.read()?;
        running.retain(|job| !job.record.is_finished());
        for Job { record: other, .. } in &running {
            let Record { name, id, .. } = other;
            let is_rival = || match self.standing(&record.scope, other) {
                Standing::Own => true,
                Standing::Project => record.scope.session.is_none(),
                Standing::OtherSession | Standing::OtherProject => false,
            };
            ensure!(
                *name != record.name || !is_rival(),
                Refused::new(format!(
                    "a job named `{name}` is already running (id {id}): restart it, stop it, or pick another name"
                ))
            );
            ensure!(
                record.identity.is_none()
                    || (other.pid, &other.identity) != (record.pid, &record.identity),
                Refused::new(format!(
                    "that process already runs as the job `{name}` (id {id})"
                ))
            );
        }
        ensure!(
            running.len() < MOST_RUNNING,
            Refused::new(format!(
                "a user has at most {MOST_RUNNING} running background jobs"
            ))
        );

        let job = Job {
            dir: self.jobs_dir().join(&record.id),
            record,
        };
        let created = || format!("cannot create {}", job.dir.display());
        DirBuilder::new()
            .mode(0o700)
            .create(&job.dir)
            .with_context(created)?;
        let fill = || -> Result<File> {
            let lock = File::open(&job.dir).with_context(created)?;
            lock.lock().with_context(created)?;
            // Twice, so that both files have their room.
            job.save().and_then(|()| job.save())?;
            Ok(lock)
        };
        let lock = fill().inspect_err(|_| drop(fs::remove_dir_all(&job.dir)))?;
        Ok((job, lock))
    }

    /// Forgets all but the newest finished jobs.
    pub fn prune(&self) -> Result<()> {
        let _store = self.lock()?;
        let (mut finished, _) = self.read()?;
        finished.retain(|job| job.record.is_finished());
        finished.sort_by(|a, b| b.record.ended.cmp(&a.record.ended));
        let (mut counts, mut remembered) = (HashMap::<_, usize>::new(), 0);
        for Job { dir, record } in &finished {
            let Scope { project, session } = &record.scope;
            let session = session.as_ref().filter(|session| self.is_live(session));
            let count = counts.entry((project, session)).or_default();
            if *count < REMEMBERED_IN_A_SCOPE && remembered < MOST_REMEMBERED {
                (*count, remembered) = (*count + 1, remembered + 1);
            } else {
                forget(dir)?;
            }
        }
        Ok(())
    }

    /// Forgets the finished jobs that `chosen` picks, and what a crash left half written.
    pub fn clear(&self, chosen: impl Fn(&Record) -> bool) -> Result<Vec<Record>> {
        let _store = self.lock()?;
        let (mut jobs, unreadable) = self.read()?;
        for (dir, error) in unreadable {
            if is_beyond_repair(&dir, &error) {
                forget(&dir)?;
            }
        }
        jobs.retain(|job| job.record.is_finished() && chosen(&job.record));
        jobs.into_iter()
            .map(|job| forget(&job.dir).map(|()| job.record))
            .collect()
    }
}

/// Makes the folders of a store, checks that they are private, and returns its absolute path.
fn prepare(root: &Path) -> Result<PathBuf> {
    let root = std::path::absolute(root)?;
    let uid = rustix::process::geteuid().as_raw();
    let refuse = |path: &Path, why| {
        Refused::new(format!(
            "{} {why}: set TRACKER_BG_DIR to a private directory",
            path.display()
        ))
    };

    // As under `sudo` with the user's HOME: what root made there would lock that user out.
    let nearest = root
        .ancestors()
        .find_map(|path| Some((path, path.metadata().ok()?.uid())));
    if let Some((path, _)) = nearest.filter(|&(_, owner)| owner != uid && owner != 0) {
        bail!(refuse(path, "belongs to another user"));
    }
    for dir in [root.join("jobs"), root.join("notices")] {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&dir);
        let found = made
            .and_then(|()| dir.metadata())
            .with_context(|| format!("cannot create {}", dir.display()))?;
        ensure!(found.uid() == uid, refuse(&dir, "belongs to another user"));
        ensure!(
            found.mode() & 0o077 == 0,
            refuse(&dir, "is open to other users")
        );
    }
    Ok(root)
}

fn forget(dir: &Path) -> Result<()> {
    fs::remove_dir_all(dir).with_context(|| format!("cannot delete {}", dir.display()))
}
