//! The record of what ran and what was decided. It opens no socket and starts no process.
//!
//! Every write is one immediate transaction that also appends its event, so the tables and the chain cannot disagree.
#![forbid(unsafe_code)]

mod chain;
mod decisions;
mod runs;

use std::{
    fs::OpenOptions,
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

pub use chain::{Event, Verdict};
pub use decisions::Decision;
pub use runs::{Ending, NewRun, Run, Status};
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior, config::DbConfig};
use rusqlite_migration::{M, Migrations};

const MIGRATIONS: &[M] = &[M::up(include_str!("migrations/1.sql"))];
const PATIENCE: Duration = Duration::from_secs(30);

/// The first process to open the ledger reads the whole log, so it is kept far shorter than SQLite's default.
const LONGEST_LOG: u64 = 384 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open the ledger {}: {source}", path.display())]
    Open { path: PathBuf, source: io::Error },
    #[error("the ledger {} was written by a newer stell; upgrade stell to open it", .0.display())]
    Newer(PathBuf),
    #[error("the ledger failed: {0}")]
    Sql(#[from] rusqlite::Error),
    #[error("cannot upgrade the ledger: {0}")]
    Migration(#[from] rusqlite_migration::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

pub struct Ledger {
    connection: Connection,
    path: PathBuf,
}

impl Ledger {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |source| Error::Open { path: path.to_owned(), source };
        // SQLite gives its side files the mode of this one. An existing file is left alone, since closing any
        // descriptor of it would drop the locks of this process's other connections.
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(failed(error)),
            _ => {}
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(PATIENCE)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let version: u32 = connection
            .execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL")
            .and_then(|()| connection.pragma_query_value(None, "user_version", |row| row.get(0)))
            .map_err(|error| failed(io::Error::other(error)))?;
        if version as usize > MIGRATIONS.len() {
            return Err(Error::Newer(path.to_owned()));
        }
        if (version as usize) < MIGRATIONS.len() {
            // Neither the switch to WAL nor a migration waits for a rival, so first starts take turns.
            let folder = std::fs::File::open(path.parent().unwrap_or(path)).map_err(failed)?;
            folder.lock().map_err(failed)?;
            connection.execute_batch("PRAGMA page_size = 1024; PRAGMA journal_mode = WAL")?;
            Migrations::from_slice(MIGRATIONS).to_latest(&mut connection)?;
        }
        Ok(Self { connection, path: path.to_owned() })
    }

    /// Folds a grown log into the database. This syncs, so callers pick a moment when nobody waits.
    pub fn tidy(&self) -> Result<()> {
        let mut log = self.path.clone().into_os_string();
        log.push("-wal");
        if std::fs::metadata(log).is_ok_and(|log| log.len() > LONGEST_LOG) {
            self.connection.busy_timeout(Duration::ZERO)?;
            let outcome = self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
            self.connection.busy_timeout(PATIENCE)?;
            outcome?;
        }
        Ok(())
    }

    fn write<T>(&mut self, change: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let value = change(&transaction)?;
        transaction.commit()?;
        Ok(value)
    }
}

/// Milliseconds since 1970, the ledger's unit of time.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ledger_is_in_wal_mode_with_foreign_keys() {
        let folder = tempfile::tempdir().unwrap();
        let mut ledger = Ledger::open(&folder.path().join("l")).unwrap();
        let mode: String = ledger.connection.pragma_query_value(None, "journal_mode", |row| row.get(0)).unwrap();
        assert_eq!(mode, "wal");
        assert!(ledger.record(Some("no-such-run"), [("note", serde_json::Value::Null)]).is_err());
        assert!(ledger.record(None, [("note", serde_json::Value::Null)]).is_ok());
    }

    #[test]
    fn a_newer_or_damaged_ledger_is_refused_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("l");
        Ledger::open(&path).unwrap().connection.pragma_update(None, "user_version", 99).unwrap();
        assert!(matches!(Ledger::open(&path), Err(Error::Newer(_))));

        let damaged = folder.path().join("damaged");
        std::fs::write(&damaged, [7; 4096]).unwrap();
        assert!(matches!(Ledger::open(&damaged), Err(Error::Open { .. })));
        assert_eq!(std::fs::read(damaged).unwrap(), [7; 4096]);
    }
}
