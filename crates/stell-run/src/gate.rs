//! The gate, and the thread that carries its events to the ledger, many to a transaction, so that a request never
//! waits for the disk.

use std::{
    path::PathBuf,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use stell_gate::{Authority, Config, Event, Gate, Sockets};
use stell_ledger::Ledger;
use stell_sandbox::{Killer, Listeners};

use crate::{Error, Result, access::Access, error::Doing};

const MOST_WAITING: usize = 8192;
/// Under load, this is how long events gather between two transactions.
const GATHERING: Duration = Duration::from_millis(20);

pub struct RecordedGate {
    gate: Gate,
    recorder: JoinHandle<stell_ledger::Result<()>>,
}

impl RecordedGate {
    /// A run that cannot be recorded is killed.
    pub fn start(
        access: Access,
        authority: Authority,
        listeners: Listeners,
        ledger: PathBuf,
        run: String,
        killer: Arc<Killer>,
    ) -> Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(MOST_WAITING);
        let recorder = move || {
            Ledger::open(&ledger).and_then(|ledger| record(ledger, &run, &receiver)).inspect_err(|_| killer.kill())
        };
        let recorder = thread::Builder::new().name("ledger".into()).spawn(recorder).doing("start a thread")?;
        let (Access { network, bindings, .. }, Listeners { dns_udp, dns_tcp, ports }) = (access, listeners);
        let config = Config { network, bindings, authority, record: Box::new(move |event| drop(sender.send(event))) };
        Ok(Self { gate: Gate::start(config, Sockets { dns_udp, dns_tcp, ports }).doing("start the gate")?, recorder })
    }

    /// Returns once every event is in the ledger.
    pub fn stop(self) -> Result<()> {
        let stopped = self.gate.stop().doing("run the gate");
        self.recorder.thread().unpark();
        self.recorder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(Error::from).and(stopped)
    }
}

fn record(mut ledger: Ledger, run: &str, events: &mpsc::Receiver<Event>) -> stell_ledger::Result<()> {
    while let Ok(first) = events.recv() {
        let batch: Vec<Event> = [first].into_iter().chain(events.try_iter().take(MOST_WAITING)).collect();
        ledger.record(Some(run), batch.iter().map(|event| (event.kind(), serde_json::json!(event))))?;
        if batch.len() > 1 && batch.len() < MOST_WAITING / 4 {
            thread::park_timeout(GATHERING);
        }
    }
    Ok(())
}
