//! One job's directory in the [store](super::store), and the record in it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{CWD, RenameFlags};

use super::Refused;
use super::record::{Record, VERSION};
use super::scope::project_of;
use super::store::private_file;

const RECORD: &str = "record.json";
const NEXT_RECORD: &str = "record.next";
/// How much a record can grow on a full disk.
const RECORD_SLACK: usize = 4096;

/// False while the job in `dir` is being added or forgotten.
pub fn has_record(dir: &Path) -> bool {
    dir.join(RECORD).exists()
}

/// Whether `error`, from reading the record, means that a crash left a job of ours half written.
pub fn is_beyond_repair(dir: &Path, error: &anyhow::Error) -> bool {
    let is_absent = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    let is_damaged = error.is::<serde_json::Error>() || error.downcast_ref().is_some_and(is_absent);
    is_damaged && dir.join(NEXT_RECORD).exists() && !is_locked(dir)
}

pub fn is_locked(dir: &Path) -> bool {
    File::open(dir)
        .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

pub fn read_record(dir: &Path) -> Result<Record> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    let path = dir.join(RECORD);
    let read = || -> Result<Record> {
        // The two files take turns, so a slow reader can find its file being written again.
        let mut json = fs::read(&path)?;
        while let Some(newer) = Some(fs::read(&path)?).filter(|again| *again != json) {
            json = newer;
        }
        let Versioned { version } = serde_json::from_slice(&json)?;
        ensure!(
            version == VERSION,
            "it is in format {version}, and this tracker reads format {VERSION}"
        );
        let mut record: Record = serde_json::from_slice(&json)?;
        // A record that names no project belongs to that of the job's directory.
        (record.scope.project).get_or_insert_with(|| project_of(record.dir.as_ref()));
        Ok(record)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

#[derive(Clone)]
pub struct Job {
    pub dir: PathBuf,
    pub record: Record,
}

impl Job {
    pub fn is_supervised(&self) -> bool {
        is_locked(&self.dir)
    }

    pub fn reload(&mut self) -> Result<()> {
        self.record = match read_record(&self.dir) {
            Err(_) if !self.dir.exists() => bail!(Refused::new(format!(
                "the job `{}` has been cleared",
                self.record.name
            ))),
            record => record?,
        };
        Ok(())
    }

    pub fn save(&self) -> Result<()> {
        let (next, current) = (self.dir.join(NEXT_RECORD), self.dir.join(RECORD));
        let save = || -> io::Result<()> {
            let (file, mut json) = (private_file(&next)?, serde_json::to_vec(&self.record)?);
            let room = file.metadata()?.len() as usize;
            json.resize(
                if json.len() <= room {
                    room
                } else {
                    json.len() + RECORD_SLACK
                },
                b' ',
            );
            file.write_all_at(&json, 0)?;
            // The first save has nothing to swap with, and some file systems cannot swap.
            rustix::fs::renameat_with(CWD, &next, CWD, &current, RenameFlags::EXCHANGE)
                .or_else(|_| fs::rename(&next, &current))
        };
        save().with_context(|| format!("cannot write {}", current.display()))
    }
}
