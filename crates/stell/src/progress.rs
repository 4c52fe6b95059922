//! The bar for a project's first snapshot. It appears only on a terminal, and only if the wait is long enough to see.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const UNNOTICED: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct SnapshotBar(OnceLock<(ProgressBar, Instant)>);

impl stell_changes::Progress for SnapshotBar {
    fn begin(&self, expected: usize) {
        let style = ProgressStyle::with_template("stell: first snapshot {bar:30} {human_pos} files")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        self.0.get_or_init(|| {
            (
                ProgressBar::with_draw_target(Some(expected as u64), ProgressDrawTarget::hidden()).with_style(style),
                Instant::now(),
            )
        });
    }

    fn advance(&self, entries: usize) {
        let Some((bar, began)) = self.0.get() else { return };
        if began.elapsed() > UNNOTICED && bar.is_hidden() {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        // The guess leaves out ignored files, so the end keeps moving away.
        bar.update(|state| state.set_len(state.len().unwrap_or(0).max((state.pos() + entries as u64) * 21 / 20)));
        bar.inc(entries as u64);
    }

    fn end(&self) {
        self.0.get().inspect(|(bar, _)| bar.finish_and_clear());
    }
}
