//! The disk limit. An ordinary user cannot set a quota, so the run's folders are measured and the run is killed past it.

use std::{
    path::PathBuf,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use stell_changes::disk_use;
use stell_sandbox::Killer;

use crate::{Result, error::Doing};

/// Faster than most disks, in bytes a second. The next look comes before a run could have used up what is left.
const FASTEST_WRITING: f64 = 4e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

pub struct Watchdog {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<bool>,
}

impl Watchdog {
    pub fn start(folders: [PathBuf; 2], limit: u64, killer: Arc<Killer>) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let watch = move || {
            loop {
                let began = Instant::now();
                let Some(left) = limit.checked_sub(folders.iter().map(|folder| disk_use(folder, true)).sum()) else {
                    killer.kill();
                    return true;
                };
                let pause =
                    Duration::from_secs_f64(left as f64 / FASTEST_WRITING).max(SHORTEST_PAUSE).max(4 * began.elapsed());
                if stopped.recv_timeout(pause) != Err(mpsc::RecvTimeoutError::Timeout) {
                    return false;
                }
            }
        };
        Ok(Self { stop, thread: thread::Builder::new().name("disk".into()).spawn(watch).doing("start a thread")? })
    }

    /// Returns whether it killed the run.
    pub fn finish(self) -> bool {
        drop(self.stop);
        self.thread.join().unwrap_or(false)
    }
}
