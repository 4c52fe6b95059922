//! Runs and their states.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use rusqlite::{
    Row, ToSql, Transaction, params,
    types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef},
};
use serde_json::{Value, json};

use crate::{Ledger, Result, chain::append, now};

macro_rules! words {
    ($(#[$about:meta])* $name:ident { $($(#[$variant_about:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$variant_about])* $variant,)* }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl ToSql for $name {
            fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
                Ok(self.as_str().into())
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef) -> FromSqlResult<Self> {
                match value.as_str()? {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(FromSqlError::InvalidType),
                }
            }
        }
    };
}

words! {
    /// Where a run stands in review.
    Status {
        Running = "running",
        /// It has changes that nobody has decided on.
        Pending = "pending",
        /// It changed nothing, or only what git ignores.
        Clean = "clean",
        Accepted = "accepted",
        Rejected = "rejected",
    }
}

words! {
    /// Why a run's command is no longer running.
    Ending {
        Exited = "exited",
        TimedOut = "timeout",
        Stopped = "stopped",
        OverDisk = "disk-limit",
        OverMemory = "memory-limit",
        NotStarted = "not-started",
        /// stell itself was killed.
        Killed = "killed",
        /// The machine went down, so the last writes may be missing.
        Rebooted = "reboot",
    }
}

#[derive(Clone, Debug)]
pub struct Run {
    pub id: String,
    pub name: Option<String>,
    pub project: PathBuf,
    pub command: Vec<String>,
    pub status: Status,
    pub ending: Option<Ending>,
    pub exit_code: Option<i32>,
    /// The kernel's boot id when it started.
    pub boot: String,
    pub started_at: i64,
    pub ended_at: Option<i64>,
}

pub struct NewRun<'a> {
    pub id: &'a str,
    pub name: Option<&'a str>,
    pub project: &'a Path,
    pub command: &'a [String],
    pub boot: &'a str,
}

fn read_run(row: &Row) -> rusqlite::Result<Run> {
    Ok(Run {
        id: row.get(0)?,
        name: row.get(1)?,
        project: OsString::from_vec(row.get(2)?).into(),
        command: serde_json::from_str(&row.get::<_, String>(3)?).unwrap_or_default(),
        status: row.get(4)?,
        ending: row.get(5)?,
        exit_code: row.get(6)?,
        boot: row.get(7)?,
        started_at: row.get(8)?,
        ended_at: row.get(9)?,
    })
}

pub(crate) fn set_status(transaction: &Transaction, id: &str, status: Status) -> Result<()> {
    transaction.execute("UPDATE runs SET status = ? WHERE id = ?", params![status, id])?;
    Ok(())
}

impl Ledger {
    /// Records a new run, or the continuation of one. `boundary` says what it is allowed.
    pub fn start_run(&mut self, run: &NewRun, boundary: Value) -> Result<()> {
        self.write(|transaction| {
            let (project, command) = (run.project.as_os_str().as_bytes(), json!(run.command));
            transaction.execute(
                "INSERT INTO runs (id, name, project, command, status, boot, started_at) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                 ON CONFLICT (id) DO UPDATE SET name = coalesce(?2, name), command = ?4, status = ?5, boot = ?6,
                     started_at = ?7, ending = NULL, exit_code = NULL, ended_at = NULL",
                params![run.id, run.name, project, command.to_string(), Status::Running, run.boot, now()],
            )?;
            append(transaction, Some(run.id), [("start", json!({ "command": command, "boundary": boundary }))])
        })
    }

    pub fn end_run(&mut self, id: &str, status: Status, ending: Ending, exit_code: Option<i32>) -> Result<()> {
        self.write(|transaction| {
            transaction.execute(
                "UPDATE runs SET status = ?, ending = ?, exit_code = ?, ended_at = ? WHERE id = ?",
                params![status, ending, exit_code, now(), id],
            )?;
            let data = json!({ "ending": ending.as_str(), "exit_code": exit_code, "status": status.as_str() });
            append(transaction, Some(id), [("end", data)])
        })
    }

    pub fn run(&self, id: &str) -> Result<Option<Run>> {
        Ok(self.query_runs("WHERE id = ?", [id])?.pop())
    }

    /// Newest first.
    pub fn runs(&self, project: Option<&Path>) -> Result<Vec<Run>> {
        match project {
            Some(project) => {
                self.query_runs(&format!("WHERE project = ? {NEWEST_FIRST}"), [project.as_os_str().as_bytes()])
            }
            None => self.query_runs(NEWEST_FIRST, []),
        }
    }

    /// A command that could not be started does not count.
    pub fn latest_run(&self, project: &Path) -> Result<Option<Run>> {
        Ok(self
            .query_runs(
                &format!(
                    "WHERE project = ? AND (ending IS NOT 'not-started' OR status != 'clean') {NEWEST_FIRST} LIMIT 1"
                ),
                [project.as_os_str().as_bytes()],
            )?
            .pop())
    }

    /// This project's runs that are running or wait for review, newest first.
    pub fn open_runs(&self, project: &Path) -> Result<Vec<Run>> {
        let clause = format!("WHERE project = ? AND status IN ('running', 'pending') {NEWEST_FIRST}");
        self.query_runs(&clause, [project.as_os_str().as_bytes()])
    }

    /// The runs whose id or name begins with `prefix`, newest first.
    pub fn runs_starting_with(&self, prefix: &str) -> Result<Vec<Run>> {
        self.query_runs(&format!("WHERE instr(id, ?1) = 1 OR instr(name, ?1) = 1 {NEWEST_FIRST}"), [prefix])
    }

    fn query_runs(&self, clause: &str, values: impl rusqlite::Params) -> Result<Vec<Run>> {
        let columns = "id, name, project, command, status, ending, exit_code, boot, started_at, ended_at";
        let mut statement = self.connection.prepare(&format!("SELECT {columns} FROM runs {clause}"))?;
        Ok(statement.query_map(values, read_run)?.collect::<rusqlite::Result<_>>()?)
    }
}

const NEWEST_FIRST: &str = "ORDER BY started_at DESC, number DESC";
