//! Spreads independent system calls over the processors.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

const MAX_THREADS: usize = 8;
/// The most items that a thread takes at a time.
const BATCH: usize = 32;
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns the result of `work` for each item, in order. Starts at most one thread for every
/// `items_per_thread` items. All have ended on return, so the caller may fork.
pub fn map<T: Sync, R: Send + Default>(
    items: &[T],
    items_per_thread: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    if items.len() < 2 * items_per_thread {
        return items.iter().map(work).collect();
    }
    let processors = thread::available_parallelism().map_or(1, usize::from);
    let mut results = Vec::from_iter(items.iter().map(|_| R::default()));
    let batch = (items.len() / (4 * MAX_THREADS)).clamp(1, BATCH);
    let batches = Mutex::new(items.chunks(batch).zip(results.chunks_mut(batch)));
    let serve = || {
        for (items, results) in std::iter::from_fn(|| batches.lock().ok()?.next()) {
            for (result, item) in results.iter_mut().zip(items) {
                *result = work(item);
            }
        }
    };
    thread::scope(|scope| {
        // If a thread cannot start, the others do its part.
        let others = (1..processors
            .min(MAX_THREADS)
            .min(items.len() / items_per_thread))
            .flat_map(|_| thread::Builder::new().spawn_scoped(scope, serve));
        let others = Vec::from_iter(others);
        serve();
        for other in others {
            other
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
    });
    // A joined thread is still counted for a moment, while the kernel takes it down.
    let deadline = Instant::now() + EXIT_TIMEOUT;
    while fence_sys::process::ensure_one_thread().is_err() && Instant::now() < deadline {
        thread::yield_now();
    }
    results
}
