//! Reads that can hang, such as those that take another process's memory lock.
//!
//! They run on threads of their own, and a read that outlasts its deadline is left behind.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashSet;
use tokio::sync::Notify;

use super::Standby;

/// Reader threads in the whole program. A stuck process holds at most one for each [`Reader`].
const MAX_THREADS: usize = 1024;
const STACK_BYTES: usize = 256 << 10;
/// When every read of a batch has taken this long, more threads take on the rest.
const STALL: Duration = Duration::from_millis(20);
/// A large batch starts on one thread for this many reads, as far as there are cores for them.
const READS_PER_THREAD: usize = 256;
const MAX_FIRST_THREADS: usize = 4;

static THREADS: AtomicUsize = AtomicUsize::new(0);
static STANDBY: OnceLock<Standby> = OnceLock::new();

/// Sets a thread aside for the reads that come when no new one can be started.
pub fn reserve_reader() {
    // If there is no room even now, reads manage without.
    if STANDBY.get().is_none()
        && let Ok(standby) = Standby::new(1)
    {
        let _ = STANDBY.set(standby);
    }
}

pub fn too_slow(pid: u32) -> io::Error {
    let message = format!("pid {pid} could not be read in time");
    io::Error::new(io::ErrorKind::TimedOut, message)
}

/// Whether a read may take the process's memory lock.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Depth {
    Full,
    Shallow,
}

/// One read, by its pid.
type Attempt = (u32, Depth);

#[derive(Clone)]
pub struct Reader {
    deadline: Duration,
    /// The reads that have not returned, and which are not tried again until they do.
    stuck: Arc<Mutex<HashSet<Attempt>>>,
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
        let at_depth = |pids: Vec<u32>, depth| {
            let read = read.clone();
            self.run(pids.len(), move |task| {
                let pid = pids[task.position];
                task.attempt((pid, depth), || read(pid, depth))
            })
        };
        let mut results = at_depth(pids.to_vec(), Depth::Full).await;
        let hung = pids
            .iter()
            .zip(&results)
            .filter(|(_, result)| result.is_none());
        let hung = hung.map(|(&pid, _)| pid).collect();
        let mut retried = at_depth(hung, Depth::Shallow).await.into_iter();
        for result in results.iter_mut().filter(|result| result.is_none()) {
            *result = retried.next().flatten();
        }
        results
    }

    /// Calls `work` on one thread, where each [`Task::read`] has the deadline to itself.
    /// `None` means that one of them hung.
    pub async fn read_in_turn<T: Send + 'static>(
        &self,
        work: impl Fn(&Task) -> T + Send + Sync + 'static,
    ) -> Option<T> {
        self.run(1, move |task| Some(work(task))).await.pop()?
    }

    async fn run<T: Send + 'static>(
        &self,
        tasks: usize,
        work: impl Fn(&Task) -> Option<T> + Send + Sync + 'static,
    ) -> Vec<Option<T>> {
        if tasks == 0 {
            return Vec::new();
        }
        let results = std::iter::repeat_with(|| None)
            .take(tasks)
            .collect::<Vec<_>>();
        let results = Arc::new(Mutex::new(results));
        let slots = results.clone();
        let batch = Arc::new(Batch {
            tasks,
            work: Box::new(move |task| {
                let result = work(task);
                if let Some(slot) = locked(&slots).get_mut(task.position) {
                    *slot = result;
                }
            }),
            stuck: self.stuck.clone(),
            progress: Mutex::default(),
            finished: Notify::new(),
        });
        let (mut threads, mut refused_at) = (first_threads(tasks), None);
        loop {
            {
                let mut progress = locked(&batch.progress);
                let youngest = progress.running.iter().map(|one| one.since.elapsed()).min();
                let all_older =
                    |limit| progress.idle == 0 && youngest.is_none_or(|age| age >= limit);
                let (stalled, overdue) = (all_older(STALL), all_older(self.deadline));
                let mut exhausted = progress.next == tasks;
                if stalled && !exhausted {
                    progress.idle = (0..threads).take_while(|_| batch.spawn()).count();
                    threads = (threads * 2).min(MAX_THREADS);
                    if progress.idle > 0 {
                        refused_at = None;
                    } else if youngest.is_none() && STANDBY.get().is_none() {
                        // A command that began with no room for a thread has no other way to read.
                        progress.idle = 1;
                        drop(progress);
                        batch.work();
                        continue;
                    } else {
                        // The standby may be about to finish something else.
                        exhausted =
                            refused_at.get_or_insert_with(Instant::now).elapsed() >= self.deadline;
                    }
                }
                if exhausted && (overdue || progress.running.is_empty()) {
                    for attempt in progress.running.iter().filter_map(|one| one.attempt) {
                        locked(&self.stuck).insert(attempt);
                    }
                    (progress.next, progress.abandoned) = (tasks, true);
                    return std::mem::take(&mut locked(&results));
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

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Batch {
    tasks: usize,
    work: Box<dyn Fn(&Task) + Send + Sync>,
    stuck: Arc<Mutex<HashSet<Attempt>>>,
    progress: Mutex<Progress>,
    finished: Notify,
}

#[derive(Default)]
struct Progress {
    next: usize,
    running: Vec<Running>,
    /// Threads that have been started and have not run yet.
    idle: usize,
    /// Nobody waits for the batch any longer.
    abandoned: bool,
}

struct Running {
    position: usize,
    attempt: Option<Attempt>,
    since: Instant,
}

impl Batch {
    fn spawn(self: &Arc<Self>) -> bool {
        if THREADS.fetch_add(1, Ordering::Relaxed) >= MAX_THREADS {
            THREADS.fetch_sub(1, Ordering::Relaxed);
            return false;
        }
        let batch = self.clone();
        let work = move || {
            batch.work();
            THREADS.fetch_sub(1, Ordering::Relaxed);
            batch.finished.notify_one();
        };
        let thread = std::thread::Builder::new()
            .name("reader".into())
            .stack_size(STACK_BYTES);
        let started = thread.spawn(work.clone()).is_ok()
            || (STANDBY.get()).is_some_and(|standby| standby.run(Box::new(work)).is_ok());
        if !started {
            THREADS.fetch_sub(1, Ordering::Relaxed);
        }
        started
    }

    fn work(&self) {
        let mut progress = locked(&self.progress);
        progress.idle -= 1;
        while progress.next < self.tasks {
            let position = progress.next;
            progress.next += 1;
            progress.running.push(Running {
                position,
                attempt: None,
                since: Instant::now(),
            });
            drop(progress);
            (self.work)(&Task {
                batch: self,
                position,
            });
            progress = locked(&self.progress);
            progress.running.retain(|one| one.position != position);
        }
    }
}

/// One piece of work on a reader's thread.
pub struct Task<'a> {
    batch: &'a Batch,
    position: usize,
}

impl Task<'_> {
    /// Reads as deeply as is not known to hang. `None` if both depths are, or nobody waits any longer.
    pub fn read<T>(&self, pid: u32, read: impl Fn(Depth) -> T) -> Option<T> {
        [Depth::Full, Depth::Shallow]
            .into_iter()
            .find_map(|depth| self.attempt((pid, depth), || read(depth)))
    }

    pub fn is_abandoned(&self) -> bool {
        locked(&self.batch.progress).abandoned
    }

    fn attempt<T>(&self, attempt: Attempt, read: impl FnOnce() -> T) -> Option<T> {
        let is_stuck = locked(&self.batch.stuck).contains(&attempt);
        if is_stuck || !self.note(Some(attempt)) {
            return None;
        }
        let found = read();
        if !self.note(None) {
            locked(&self.batch.stuck).remove(&attempt);
            return None;
        }
        Some(found)
    }

    /// Starts the deadline anew. Returns whether anybody still waits.
    fn note(&self, attempt: Option<Attempt>) -> bool {
        let mut progress = locked(&self.batch.progress);
        for own in (progress.running.iter_mut()).filter(|one| one.position == self.position) {
            (own.attempt, own.since) = (attempt, Instant::now());
        }
        !progress.abandoned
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
