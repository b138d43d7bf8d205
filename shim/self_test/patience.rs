//! How long the self-test waits. Time counts from its last progress, so that a hang ends it soon, and a machine that is
//! merely busy fails no check. The trials have only so many steps, so it always ends.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Every wait fails once no trial has made progress for this long.
pub const PATIENCE: Duration = Duration::from_secs(6);

static LAST_PROGRESS: LazyLock<Mutex<Instant>> = LazyLock::new(|| Instant::now().into());
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

pub fn note_progress() {
    *LAST_PROGRESS.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
}

pub fn since_progress() -> Duration {
    LAST_PROGRESS.lock().unwrap_or_else(PoisonError::into_inner).elapsed()
}

/// Ends every wait, now and from now on.
pub fn give_up() {
    HAS_GIVEN_UP.store(true, Ordering::Relaxed);
}

/// Whether to go on waiting. Once this is `false`, it stays so.
pub fn lasts() -> bool {
    if since_progress() > PATIENCE {
        give_up();
    }
    !HAS_GIVEN_UP.load(Ordering::Relaxed)
}
