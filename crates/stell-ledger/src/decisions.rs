//! A person's accepts and rejects, kept for as long as they can be undone.

use std::{os::unix::ffi::OsStrExt, path::Path};

use rusqlite::{OptionalExtension, params};
use serde_json::{Value, json};

use crate::{Ledger, Result, Status, chain::append, now, runs::set_status};

#[derive(Clone, Debug)]
pub struct Decision {
    pub run: String,
    /// The step of an accept; a reject has none.
    pub step: Option<u32>,
    pub at: i64,
}

impl Ledger {
    /// Recording the same accept again, as recovery may, changes nothing.
    pub fn record_decision(&mut self, run: &str, step: Option<u32>, status: Status, details: Value) -> Result<()> {
        self.write(|transaction| {
            let added = transaction.execute(
                "INSERT INTO decisions (run, step, at) SELECT ?1, ?2, ?3
                 WHERE NOT EXISTS (SELECT 1 FROM decisions WHERE run = ?1 AND step = ?2)",
                params![run, step, now()],
            )?;
            if added == 0 {
                return Ok(());
            }
            set_status(transaction, run, status)?;
            append(transaction, Some(run), [(kind(step), details)])
        })
    }

    pub fn record_undo(&mut self, run: &str, step: Option<u32>, status: Status) -> Result<()> {
        self.write(|transaction| {
            if transaction.execute("DELETE FROM decisions WHERE run = ? AND step IS ?", params![run, step])? == 0 {
                return Ok(());
            }
            set_status(transaction, run, status)?;
            append(transaction, Some(run), [("undo", json!({ "of": kind(step) }))])
        })
    }

    /// Records that a run's files are gone, and with them every way to undo.
    pub fn record_removal(&mut self, run: &str) -> Result<()> {
        self.write(|transaction| {
            transaction.execute("DELETE FROM decisions WHERE run = ?", [run])?;
            append(transaction, Some(run), [("gc", json!({}))])
        })
    }

    pub fn last_decision_on(&self, run: &str) -> Result<Option<Decision>> {
        self.last_decision("run = ?", [run])
    }

    pub fn last_decision_in(&self, project: &Path) -> Result<Option<Decision>> {
        self.last_decision("(SELECT project FROM runs WHERE id = run) = ?", [project.as_os_str().as_bytes()])
    }

    fn last_decision(&self, condition: &str, values: impl rusqlite::Params) -> Result<Option<Decision>> {
        let query = format!("SELECT run, step, at FROM decisions WHERE {condition} ORDER BY number DESC LIMIT 1");
        let read = |row: &rusqlite::Row| Ok(Decision { run: row.get(0)?, step: row.get(1)?, at: row.get(2)? });
        Ok(self.connection.query_row(&query, values, read).optional()?)
    }
}

fn kind(step: Option<u32>) -> &'static str {
    if step.is_some() { "accept" } else { "reject" }
}
