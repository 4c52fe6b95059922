//! The gate, and the thread that carries its events to the ledger, many to a transaction, so that a request never
//! waits for the disk.

use std::{
    collections::HashMap,
    io,
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use stell_gate::{Authority, Config, Event, Gate, Inside, Sockets};
use stell_ledger::Ledger;
use stell_sandbox::{Doorway, Killer, Listeners};

use crate::{Error, Result, access::Access, error::Doing};

const MOST_WAITING: usize = 8192;
/// This is how long events gather between two transactions.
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
        let (Access { network, bindings, login, .. }, Listeners { dns_udp, dns_tcp, ports, published, doorway }) =
            (access, listeners);
        let record = Box::new(move |event| drop(sender.send(event)));
        let config = Config { network: Box::new(move || network.now()), bindings, login, authority, record };
        let sockets = Sockets { dns_udp, dns_tcp, ports, published, inside: Arc::new(Through(doorway)) };
        Ok(Self { gate: Gate::start(config, sockets).doing("start the gate")?, recorder })
    }

    /// Returns once every event is in the ledger.
    pub fn stop(self) -> Result<()> {
        let stopped = self.gate.stop().doing("run the gate");
        self.recorder.thread().unpark();
        self.recorder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(Error::from).and(stopped)
    }
}

struct Through(Doorway);

impl Inside for Through {
    fn listen(&self, port: u16) -> io::Result<TcpListener> {
        self.0.listen(port)
    }

    fn connect(&self, port: u16) -> io::Result<TcpStream> {
        self.0.connect(port)
    }
}

/// Equal events of one batch are recorded once, with their `count`.
fn record(mut ledger: Ledger, run: &str, events: &mpsc::Receiver<Event>) -> stell_ledger::Result<()> {
    while let Ok(first) = events.recv() {
        let mut batch: HashMap<Event, (usize, u64)> = HashMap::new();
        let mut taken = 0;
        for event in [first].into_iter().chain(events.try_iter().take(MOST_WAITING)) {
            batch.entry(event).or_insert((taken, 0)).1 += 1;
            taken += 1;
        }
        let mut batch = Vec::from_iter(batch);
        batch.sort_unstable_by_key(|(_, (position, _))| *position);
        let entry = |(event, (_, count)): &(Event, (usize, u64))| {
            let mut data = serde_json::json!(event);
            if *count > 1 {
                data["count"] = (*count).into();
            }
            (event.kind(), data)
        };
        ledger.record(Some(run), batch.iter().map(entry))?;
        if taken < MOST_WAITING / 4 {
            thread::park_timeout(GATHERING);
        }
    }
    Ok(())
}
