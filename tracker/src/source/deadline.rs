//! Reads that can hang, such as those that take another process's memory lock.
//!
//! They run on threads of their own, and a read that outlasts its deadline is left behind.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dashmap::DashSet;
use tokio::sync::Notify;

/// Reader threads in the whole program. A stuck process holds at most one for each [`Reader`].
const MAX_THREADS: usize = 1024;
const STACK_BYTES: usize = 256 << 10;
/// When every read of a batch has taken this long, more threads take on the rest.
const STALL: Duration = Duration::from_millis(20);
/// A large batch starts on one thread for this many reads, as far as there are cores for them.
const READS_PER_THREAD: usize = 1024;
const MAX_FIRST_THREADS: usize = 4;

static THREADS: AtomicUsize = AtomicUsize::new(0);

/// Whether a read may take the process's memory lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Full,
    Shallow,
}

pub struct Reader {
    deadline: Duration,
    /// The pids whose read has not returned, and which are not tried again until it does.
    stuck: Arc<DashSet<(u32, u8)>>,
}

impl Reader {
    pub fn new(deadline: Duration) -> Self {
        Self {
            deadline,
            stuck: Arc::default(),
        }
    }

    /// Calls `read` for each pid, and again at [`Depth::Shallow`] where that hangs.
    /// `None` means that both did.
    pub async fn read<T: Send + 'static>(
        &self,
        pids: &[u32],
        read: impl Fn(u32, Depth) -> T + Send + Sync + 'static,
    ) -> Vec<Option<T>> {
        let read = Arc::new(read);
        let mut results = self.run(pids.to_vec(), Depth::Full, read.clone()).await;
        let hung = pids
            .iter()
            .zip(&results)
            .filter(|(_, result)| result.is_none());
        let hung = hung.map(|(&pid, _)| pid).collect();
        let mut retried = self.run(hung, Depth::Shallow, read).await.into_iter();
        for result in results.iter_mut().filter(|result| result.is_none()) {
            *result = retried.next().flatten();
        }
        results
    }

    async fn run<T: Send + 'static>(
        &self,
        pids: Vec<u32>,
        depth: Depth,
        read: Read<T>,
    ) -> Vec<Option<T>> {
        if pids.is_empty() {
            return Vec::new();
        }
        let results = std::iter::repeat_with(|| None).take(pids.len()).collect();
        let progress = Mutex::new(Progress {
            results,
            next: 0,
            running: Vec::new(),
            idle: 0,
        });
        let stuck = self.stuck.clone();
        let batch = Arc::new(Batch {
            pids,
            depth,
            read,
            stuck,
            progress,
            finished: Notify::new(),
        });
        let mut threads = first_threads(batch.pids.len());
        loop {
            {
                let mut progress = batch.progress();
                let youngest = progress
                    .running
                    .iter()
                    .map(|(_, since)| since.elapsed())
                    .min();
                let all_older =
                    |limit| progress.idle == 0 && youngest.is_none_or(|age| age >= limit);
                let (stalled, overdue) = (all_older(STALL), all_older(self.deadline));
                let mut exhausted = progress.next == batch.pids.len();
                if stalled && !exhausted {
                    progress.idle = (0..threads).take_while(|_| batch.spawn()).count();
                    exhausted = progress.idle == 0;
                    threads *= 2;
                    threads = threads.min(MAX_THREADS);
                }
                if exhausted && (overdue || progress.running.is_empty()) {
                    for (position, _) in &progress.running {
                        self.stuck.insert((batch.pids[*position], depth as u8));
                    }
                    progress.next = batch.pids.len();
                    return std::mem::take(&mut progress.results);
                }
            }
            let _ = tokio::time::timeout(STALL, batch.finished.notified()).await;
        }
    }
}

fn first_threads(reads: usize) -> usize {
    match reads / READS_PER_THREAD {
        ..=1 => 1,
        wanted => std::thread::available_parallelism()
            .map_or(1, |cores| wanted.min(cores.get()).min(MAX_FIRST_THREADS)),
    }
}

type Read<T> = Arc<dyn Fn(u32, Depth) -> T + Send + Sync>;

struct Batch<T> {
    pids: Vec<u32>,
    depth: Depth,
    read: Read<T>,
    stuck: Arc<DashSet<(u32, u8)>>,
    progress: Mutex<Progress<T>>,
    finished: Notify,
}

struct Progress<T> {
    /// Empty once the batch has been given up.
    results: Vec<Option<T>>,
    next: usize,
    running: Vec<(usize, Instant)>,
    /// Threads that have been started and have not run yet.
    idle: usize,
}

impl<T: Send + 'static> Batch<T> {
    fn progress(&self) -> MutexGuard<'_, Progress<T>> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn spawn(self: &Arc<Self>) -> bool {
        let batch = self.clone();
        let work = move || {
            batch.work();
            THREADS.fetch_sub(1, Ordering::Relaxed);
            batch.finished.notify_one();
        };
        let thread = std::thread::Builder::new()
            .name("reader".into())
            .stack_size(STACK_BYTES);
        let started =
            THREADS.fetch_add(1, Ordering::Relaxed) < MAX_THREADS && thread.spawn(work).is_ok();
        if !started {
            THREADS.fetch_sub(1, Ordering::Relaxed);
        }
        started
    }

    fn work(&self) {
        let mut progress = self.progress();
        progress.idle -= 1;
        while let Some(&pid) = self.pids.get(progress.next) {
            let position = progress.next;
            progress.next += 1;
            let key = (pid, self.depth as u8);
            if self.stuck.contains(&key) {
                continue;
            }
            progress.running.push((position, Instant::now()));
            drop(progress);
            let result = (self.read)(pid, self.depth);
            progress = self.progress();
            progress.running.retain(|&(running, _)| running != position);
            match progress.results.get_mut(position) {
                Some(slot) => *slot = Some(result),
                None => drop(self.stuck.remove(&key)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_large_batch_keeps_its_order() {
        let pids: Vec<u32> = (0..4 * READS_PER_THREAD as u32).collect();
        let reader = Reader::new(Duration::from_secs(30));
        let read = reader.read(&pids, |pid, _| pid).await;
        assert_eq!(read.into_iter().flatten().collect::<Vec<_>>(), pids);
    }

    #[tokio::test]
    async fn a_hung_read_costs_only_its_own_depth_and_is_not_repeated() {
        let lock = Arc::new(std::sync::RwLock::new(()));
        let (release, released) = std::sync::mpsc::channel::<()>();
        let (locked, is_locked) = std::sync::mpsc::channel();
        let holder = lock.clone();
        std::thread::spawn(move || {
            let _held = holder.write().unwrap();
            locked.send(()).unwrap();
            released.recv()
        });
        is_locked.recv().unwrap();
        let (reader, attempts) = (
            Reader::new(Duration::from_millis(500)),
            Arc::new(AtomicUsize::new(0)),
        );
        for _ in 0..2 {
            let (lock, attempts) = (lock.clone(), attempts.clone());
            let read = move |pid, depth| {
                if pid == 2 && depth == Depth::Full {
                    attempts.fetch_add(1, Ordering::Relaxed);
                    drop(lock.read());
                }
                (pid, depth == Depth::Full)
            };
            let expected = [Some((1, true)), Some((2, false)), Some((3, true))];
            assert_eq!(reader.read(&[1, 2, 3], read).await, expected);
        }
        assert_eq!(attempts.load(Ordering::Relaxed), 1);
        drop(release);
    }
}
