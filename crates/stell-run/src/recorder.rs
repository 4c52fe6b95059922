//! Carries the gate's events to the ledger, many to a transaction, so that a request never waits for the disk.

use std::{
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use stell_gate::Event;
use stell_ledger::Ledger;
use stell_sandbox::Killer;

use crate::{Result, error::Doing};

const MOST_WAITING: usize = 8192;
/// Under load, this is how long events gather between two transactions.
const GATHERING: Duration = Duration::from_millis(20);

pub struct Recorder(JoinHandle<(Ledger, stell_ledger::Result<usize>)>);

pub type Sink = Box<dyn Fn(Event) + Send + Sync>;

impl Recorder {
    /// A run that cannot be recorded is killed.
    pub fn start(mut ledger: Ledger, run: String, killer: Arc<Killer>) -> Result<(Self, Sink)> {
        let (sender, receiver) = mpsc::sync_channel::<Event>(MOST_WAITING);
        let record = move |ledger: &mut Ledger| {
            let mut count = 0;
            while let Ok(first) = receiver.recv() {
                let batch: Vec<Event> = [first].into_iter().chain(receiver.try_iter().take(MOST_WAITING)).collect();
                count += batch.len();
                ledger.record(Some(&run), batch.iter().map(|event| (event.kind(), serde_json::json!(event))))?;
                if batch.len() > 1 && batch.len() < MOST_WAITING / 4 {
                    thread::park_timeout(GATHERING);
                }
            }
            Ok(count)
        };
        let thread = thread::Builder::new().name("ledger".into()).spawn(move || {
            // It is tried again at the next run.
            let _ = ledger.tidy();
            let outcome = record(&mut ledger).inspect_err(|_| killer.kill());
            (ledger, outcome)
        });
        Ok((Self(thread.doing("start a thread")?), Box::new(move |event| drop(sender.send(event)))))
    }

    /// Call this once the sink has been dropped. Gives the ledger back, with the number of events recorded.
    pub fn finish(self) -> (Ledger, stell_ledger::Result<usize>) {
        self.0.thread().unpark();
        self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
