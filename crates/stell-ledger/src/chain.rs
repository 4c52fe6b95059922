//! Events. Each one's hash covers its fields and the hash before it.

use ring::digest::{Context, SHA256};
use rusqlite::{OptionalExtension, Row, Transaction, params};
use serde::Serialize;
use serde_json::Value;

use crate::{Ledger, Result, now};

#[derive(Debug, Serialize)]
pub struct Event {
    pub number: i64,
    pub run: Option<String>,
    pub at: i64,
    pub kind: String,
    pub data: Value,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// `head` is the last hash; whoever keeps it elsewhere can also tell a chain that was rewritten whole.
    Intact {
        events: i64,
        head: String,
    },
    Broken {
        at: i64,
    },
}

struct Stored {
    number: i64,
    run: Option<String>,
    at: i64,
    kind: String,
    data: String,
}

const COLUMNS: &str = "number, run, at, kind, data";

impl Stored {
    fn read(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self { number: row.get(0)?, run: row.get(1)?, at: row.get(2)?, kind: row.get(3)?, data: row.get(4)? })
    }

    fn hash(&self, previous: &[u8]) -> Vec<u8> {
        let mut context = Context::new(&SHA256);
        let (number, at) = (self.number.to_be_bytes(), self.at.to_be_bytes());
        let run = self.run.as_deref().unwrap_or_default();
        for field in [previous, &number, run.as_bytes(), &at, self.kind.as_bytes(), self.data.as_bytes()] {
            context.update(&(field.len() as u64).to_be_bytes());
            context.update(field);
        }
        context.finish().as_ref().to_vec()
    }

    fn into_event(self) -> Event {
        let data = serde_json::from_str(&self.data).unwrap_or(Value::String(self.data));
        Event { number: self.number, run: self.run, at: self.at, kind: self.kind, data }
    }
}

/// An event with a `count` stands for that many.
const COUNT: &str = "coalesce(sum(coalesce(data ->> 'count', 1)), 0)";
const HIGHEST_NUMBER: &str = "SELECT coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'events'), 0)";

pub(crate) fn append<'a>(
    transaction: &Transaction,
    run: Option<&str>,
    events: impl IntoIterator<Item = (&'a str, Value)>,
) -> Result<()> {
    let highest: i64 = transaction.prepare_cached(HIGHEST_NUMBER)?.query_row([], |row| row.get(0))?;
    let mut last = transaction.prepare_cached("SELECT hash FROM events ORDER BY number DESC LIMIT 1")?;
    let mut hash: Vec<u8> = last.query_row([], |row| row.get(0)).optional()?.unwrap_or_default();
    let mut insert = transaction.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)")?;
    for (number, (kind, data)) in (highest + 1..).zip(events) {
        let event = Stored { number, run: run.map(Into::into), at: now(), kind: kind.into(), data: data.to_string() };
        hash = event.hash(&hash);
        insert.execute(params![event.number, event.run, event.at, event.kind, event.data, hash])?;
    }
    Ok(())
}

impl Ledger {
    pub fn record<'a>(&mut self, run: Option<&str>, events: impl IntoIterator<Item = (&'a str, Value)>) -> Result<()> {
        self.write(|transaction| append(transaction, run, events))
    }

    /// The last `most` events numbered above `after`, oldest first.
    pub fn events(&self, run: Option<&str>, after: i64, most: Option<u32>) -> Result<Vec<Event>> {
        let of_run = if run.is_some() { "run = ?1" } else { "?1 IS NULL" };
        let query =
            format!("SELECT {COLUMNS} FROM events WHERE {of_run} AND number > ?2 ORDER BY number DESC LIMIT ?3");
        let mut statement = self.connection.prepare_cached(&query)?;
        let rows = statement.query_map(params![run, after, most.map_or(-1, i64::from)], |row| {
            Stored::read(row).map(Stored::into_event)
        })?;
        let mut events = rows.collect::<rusqlite::Result<Vec<_>>>()?;
        events.reverse();
        Ok(events)
    }

    /// How often a run has had each event of one kind since a time, in order of first appearance.
    pub fn tally(&self, run: &str, kind: &str, since: i64) -> Result<Vec<(Value, u64)>> {
        let query = &format!(
            "SELECT json_remove(data, '$.count') AS event, {COUNT} FROM events WHERE run = ? AND kind = ? AND at >= ?
             GROUP BY event ORDER BY min(number) LIMIT 1000"
        );
        let read = |row: &Row| {
            Ok((serde_json::from_str(&row.get::<_, String>(0)?).unwrap_or_default(), row.get::<_, i64>(1)? as u64))
        };
        Ok(self
            .connection
            .prepare(query)?
            .query_map(params![run, kind, since], read)?
            .collect::<rusqlite::Result<_>>()?)
    }

    pub fn count_events(&self, run: &str, kind: &str) -> Result<i64> {
        Ok(self.connection.query_row(
            &format!("SELECT {COUNT} FROM events WHERE run = ? AND kind = ?"),
            [run, kind],
            |row| row.get(0),
        )?)
    }

    pub fn verify(&mut self) -> Result<Verdict> {
        let transaction = self.connection.transaction()?;
        let highest: i64 = transaction.query_row(HIGHEST_NUMBER, [], |row| row.get(0))?;
        let mut statement = transaction.prepare(&format!("SELECT {COLUMNS}, hash FROM events ORDER BY number"))?;
        let mut rows = statement.query([])?;
        let (mut count, mut hash) = (0, Vec::new());
        while let Some(row) = rows.next()? {
            count += 1;
            // A column of the wrong type is a break in the chain, not a failure to read it.
            match (Stored::read(row), row.get::<_, Vec<u8>>("hash")) {
                (Ok(event), Ok(stored)) if event.number == count && event.hash(&hash) == stored => hash = stored,
                _ => return Ok(Verdict::Broken { at: count }),
            }
        }
        Ok(if count == highest {
            Verdict::Intact { events: count, head: hex::encode(hash) }
        } else {
            Verdict::Broken { at: count + 1 }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_edit_or_removal_breaks_the_chain_where_it_happened() {
        let cases = [
            ("UPDATE events SET data = '9' WHERE number = 2", 2),
            ("UPDATE events SET at = 'noon' WHERE number = 1", 1),
            ("DELETE FROM events WHERE number = 2", 2),
            ("DELETE FROM events WHERE number = 3", 3),
        ];
        for (tampering, at) in cases {
            let folder = tempfile::tempdir().unwrap();
            let mut ledger = Ledger::open(&folder.path().join("l")).unwrap();
            ledger.record(None, (0..3).map(|n| ("note", Value::from(n)))).unwrap();
            assert!(matches!(ledger.verify().unwrap(), Verdict::Intact { events: 3, .. }));
            ledger.connection.execute_batch(tampering).unwrap();
            ledger.record(None, [("note", Value::Null)]).unwrap();
            assert_eq!(ledger.verify().unwrap(), Verdict::Broken { at }, "{tampering}");
        }
    }
}
