//! The state database, `state.db`: pending reaps and the history.
//!
//! Format 1 (SQLite's `user_version`) is [`SCHEMA`]. A commit reaches the kernel before it returns,
//! so it survives the daemon's death. It is not synced, because pending reaps are void after a
//! reboot anyway. A store that fails or does not answer says so, and the daemon goes on without it.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use rusqlite::{Connection, params};
use tokio::sync::{SetOnce, oneshot};

use super::locked;
use super::store_thread::{StoreThread, Stuck};
use crate::source::platform;

const FORMAT: i64 = 1;
const SCHEMA: &str = "
    BEGIN;
    CREATE TABLE pending (id INTEGER PRIMARY KEY AUTOINCREMENT, boot TEXT NOT NULL, record TEXT NOT NULL);
    CREATE TABLE history (id INTEGER PRIMARY KEY, uid INTEGER NOT NULL, job_uid INTEGER NOT NULL, reap TEXT NOT NULL);
    CREATE INDEX history_by_user ON history (uid, id);
    PRAGMA user_version = 1;
    COMMIT;";
/// An exclusive lock keeps a second daemon out, and needs no mapped file that a full disk could fault.
const SETTINGS: &str = "
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    PRAGMA cache_size = -256; PRAGMA wal_autocheckpoint = 0;";
const MAX_LOG_BYTES: u64 = 1 << 20;
/// The `boot` of a pending reap that has not been acknowledged. No daemon takes it up.
const TENTATIVE: &str = "";
pub const MAX_HISTORY_PER_USER: u32 = 1000;
const MAX_HISTORY: u32 = 10_000;
const HISTORY_PAGE: u32 = 128;
/// The `job_uid` of a row that holds only one user's part of a reap which has a row of its own.
pub const EXCERPT: u32 = u32::MAX;

pub struct Store {
    state: Arc<State>,
    /// `None` if it could not be started.
    thread: Option<StoreThread<Database>>,
}

struct State {
    path: PathBuf,
    /// The reaps that earlier daemons left, or why the database could not be opened.
    opened: SetOnce<Result<Mutex<Vec<PendingRow>>, String>>,
    /// The last failure, until a write succeeds.
    fault: Mutex<Option<String>>,
}

struct Database {
    connection: Connection,
    boot: String,
    log: PathBuf,
    /// Pending reaps whose requests have failed, and that are still to be deleted.
    refused: Vec<i64>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(String);

pub struct PendingRow {
    pub id: i64,
    pub of_this_boot: bool,
    pub record: String,
}

impl State {
    fn cannot_open(&self, error: anyhow::Error) {
        let fault = format!(
            "cannot open the state database {}: {error:#}. Reaps that were pending in it will not run, and none can be \
             deferred, until it is mended or moved away and the daemon is restarted",
            self.path.display()
        );
        tracing::error!("{fault}");
        let _ = self.opened.set(Err(fault));
    }
}

impl Store {
    /// Returns at once. See [`Self::opened`].
    pub fn open(directory: &Path) -> Self {
        let state = Arc::new(State {
            path: directory.join("state.db"),
            opened: SetOnce::new(),
            fault: Mutex::default(),
        });
        let (directory, shared) = (directory.to_owned(), state.clone());
        let open = move || {
            let opened = Database::open(&directory, &shared.path);
            let (database, rows) = opened.map_err(|error| shared.cannot_open(error)).ok()?;
            let _ = shared.opened.set(Ok(rows.into()));
            Some(database)
        };
        let thread = StoreThread::start(open, Database::tidy);
        Self {
            thread: thread.map_err(|error| state.cannot_open(error.into())).ok(),
            state,
        }
    }

    /// Returns once the database is open or has failed to, which a frozen disk delays.
    pub async fn opened(&self) {
        self.state.opened.wait().await;
    }

    pub fn fault(&self) -> Option<String> {
        match self.thread() {
            Err(StoreError(fault)) => Some(fault),
            Ok(thread) if thread.is_stuck() => Some(self.no_answer()),
            Ok(_) => locked(&self.state.fault).clone(),
        }
    }

    pub fn report(&self, fault: &str) {
        if locked(&self.state.fault)
            .replace(fault.into())
            .is_none_or(|before| before != fault)
        {
            tracing::error!("{fault}");
        }
    }

    fn no_answer(&self) -> String {
        format!(
            "the state database {} does not answer: is its file system frozen? No reap can be deferred until it does",
            self.state.path.display()
        )
    }

    fn thread(&self) -> Result<&StoreThread<Database>, StoreError> {
        match (self.state.opened.get(), &self.thread) {
            (Some(Err(fault)), _) => Err(StoreError(fault.clone())),
            (_, thread) => thread.as_ref().ok_or_else(|| StoreError(self.no_answer())),
        }
    }

    async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database, oneshot::Sender<rusqlite::Result<T>>) + Send + 'static,
    ) -> Result<T, StoreError> {
        let thread = self.thread()?;
        let was_stuck = thread.is_stuck();
        let done = thread.ask(work).await.map_err(|Stuck| {
            if !was_stuck {
                tracing::error!("{}", self.no_answer());
            }
            StoreError(self.no_answer())
        })?;
        done.map_err(|error| {
            let path = self.state.path.display();
            let fault = format!("cannot use the state database {path}: {error}");
            self.report(&fault);
            StoreError(fault)
        })
    }

    /// For work that does no harm if it is done after its caller has given up.
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.ask(|database, reply| drop(reply.send(work(&database.connection))))
            .await
    }

    /// If this fails, no later daemon finds the reap.
    pub async fn add_pending(&self, record: String) -> Result<i64, StoreError> {
        let id = self
            .ask(move |database, reply| database.add_pending(&record, reply))
            .await?;
        locked(&self.state.fault).take();
        Ok(id)
    }

    pub async fn update_pending(&self, id: i64, record: String) -> Result<(), StoreError> {
        self.ask(move |database, reply| {
            if !reply.is_closed() {
                let update = "UPDATE pending SET record = ? WHERE id = ?";
                let _ = reply.send(execute(&database.connection, update, params![record, id]));
            }
        })
        .await
    }

    pub async fn remove_pending(&self, id: i64) -> Result<(), StoreError> {
        self.with(move |database| remove_pending(database, id))
            .await
    }

    /// The reaps that earlier daemons left, for the first call after [`Self::opened`].
    pub async fn pending(&self) -> Result<Vec<PendingRow>, StoreError> {
        match self.state.opened.get() {
            Some(Ok(rows)) => Ok(std::mem::take(&mut locked(rows))),
            Some(Err(fault)) => Err(StoreError(fault.clone())),
            None => Err(StoreError(self.no_answer())),
        }
    }

    /// `uid` had it reaped, and the job was `job_uid`'s.
    pub async fn add_history(
        &self,
        uid: u32,
        job_uid: u32,
        reap: String,
    ) -> Result<(), StoreError> {
        let add = move |database: &Connection| {
            let transaction = database.unchecked_transaction()?;
            let insert = "INSERT INTO history (uid, job_uid, reap) VALUES (?, ?, ?)";
            let id = transaction
                .prepare_cached(insert)?
                .insert(params![uid, job_uid, reap])?;
            let trim_user = "DELETE FROM history WHERE uid = ?1
                AND id <= (SELECT id FROM history WHERE uid = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
            if transaction
                .prepare_cached(trim_user)?
                .execute([uid, MAX_HISTORY_PER_USER])?
                == 0
                && id > MAX_HISTORY.into()
            {
                let trim = "DELETE FROM history WHERE id <= (SELECT id FROM history ORDER BY id DESC LIMIT 1 OFFSET ?)";
                transaction.execute(trim, [MAX_HISTORY])?;
            }
            transaction.commit()
        };
        let thread = self.thread()?;
        if thread.is_stuck() {
            thread.leave(move |database| drop(add(&database.connection)));
            return Err(StoreError(self.no_answer()));
        }
        self.with(add).await
    }

    /// One page, newest first, of the rows before `before`, with their ids. Without a user, it has
    /// no [`EXCERPT`]s.
    pub async fn history(
        &self,
        uid: Option<u32>,
        before: i64,
    ) -> Result<Vec<(i64, String)>, StoreError> {
        self.with(move |database| {
            let select = "SELECT id, reap FROM history
                WHERE id < ?2 AND iif(?1 IS NULL, job_uid != ?3, ?1 IN (uid, job_uid)) ORDER BY id DESC LIMIT ?4";
            let values = params![uid, before, EXCERPT, HISTORY_PAGE];
            let read = |row: &rusqlite::Row| Ok((row.get(0)?, row.get(1)?));
            database.prepare_cached(select)?.query_map(values, read)?.collect()
        })
        .await
    }
}

impl Database {
    fn open(directory: &Path, path: &Path) -> Result<(Self, Vec<PendingRow>)> {
        let (connection, boot) = (connect(directory, path)?, platform::boot_id()?);
        let select = "SELECT id, boot = ?, record FROM pending WHERE boot != ? ORDER BY id";
        let rows = connection
            .prepare(select)?
            .query_map([&boot, TENTATIVE], |row| {
                Ok(PendingRow {
                    id: row.get(0)?,
                    of_this_boot: row.get(1)?,
                    record: row.get(2)?,
                })
            })?
            .collect::<Result<_, _>>()?;
        // They do no harm if a full disk keeps them there.
        let _ = execute(
            &connection,
            "DELETE FROM pending WHERE boot = ?",
            [TENTATIVE],
        );
        let database = Self {
            connection,
            boot,
            log: path.with_extension("db-wal"),
            refused: Vec::new(),
        };
        Ok((database, rows))
    }

    /// In two steps, since a write that a frozen disk holds up goes through at the thaw, and the
    /// daemon may not live to undo it.
    fn add_pending(&mut self, record: &str, reply: oneshot::Sender<rusqlite::Result<i64>>) {
        let insert = "INSERT INTO pending (boot, record) VALUES (?, ?)";
        let inserted = execute(&self.connection, insert, [TENTATIVE, record]);
        if let Err(error) = inserted {
            return drop(reply.send(Err(error)));
        }
        let id = self.connection.last_insert_rowid();
        let confirm = "UPDATE pending SET boot = ? WHERE id = ?";
        let is_acknowledged = !reply.is_closed() && {
            let confirmed = execute(&self.connection, confirm, params![self.boot, id]);
            confirmed.is_ok() & reply.send(confirmed.map(|()| id)).is_ok()
        };
        if !is_acknowledged {
            self.refused.push(id);
        }
    }

    /// The checkpoint syncs, so it must not come between a commit and its answer.
    fn tidy(&mut self) {
        (self.refused).retain(|&id| remove_pending(&self.connection, id).is_err());
        if (self.log.metadata()).is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
            let _ = self
                .connection
                .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        }
    }
}

fn execute(
    database: &Connection,
    statement: &str,
    values: impl rusqlite::Params,
) -> rusqlite::Result<()> {
    database
        .prepare_cached(statement)?
        .execute(values)
        .map(drop)
}

fn remove_pending(database: &Connection, id: i64) -> rusqlite::Result<()> {
    execute(database, "DELETE FROM pending WHERE id = ?", [id])
}

fn connect(directory: &Path, path: &Path) -> Result<Connection> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)?;
    // SQLite gives its log the mode of the database.
    std::fs::OpenOptions::new()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path)?;
    let database = Connection::open(path)?;
    database.execute_batch(SETTINGS)?;
    let format: i64 = database.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    if format == 0 {
        database.execute_batch(SCHEMA)?;
    }
    ensure!(
        format <= FORMAT,
        "it has format {format}, from a newer release"
    );
    let health: String = database.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    ensure!(health == "ok", "it is corrupt");
    Ok(database)
}
