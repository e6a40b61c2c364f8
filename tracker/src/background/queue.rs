//! The queue in which notices wait to be read.
//!
//! It is a directory with one file a notice, `<nanoseconds since 1970>-<pid>.json`, holding a
//! [`Notice`] of version 1 as JSON. A file appears by rename, and belongs to the reader that
//! unlinks it. So nobody takes a lock, and a stalled reader never delays a job.
//! The length of the file `dropped` counts the notices that were pushed out unread.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};

use super::notice::{Attention, Event, Notice};
use super::store::private_file;

pub const MOST_NOTICES: usize = 1000;

pub struct Queue {
    dir: PathBuf,
    /// Is only taken from.
    second_dir: Option<PathBuf>,
}

impl Queue {
    pub fn new(dir: PathBuf, second_dir: Option<PathBuf>) -> Self {
        Self { dir, second_dir }
    }

    pub fn push(&self, notice: &Notice) -> io::Result<()> {
        let name = format!("{:020}-{}", next_nanosecond(), std::process::id());
        let draft = self.dir.join(format!("{name}.tmp"));
        let json = serde_json::to_vec(notice)?;
        (private_file(&draft).and_then(|mut file| file.write_all(&json)))
            .and_then(|()| fs::rename(&draft, draft.with_extension("json")))
            .inspect_err(|_| drop(fs::remove_file(&draft)))?;
        // The notice is queued whatever happens now, so the caller must not try again.
        let _ = self.drop_oldest();
        Ok(())
    }

    fn drop_oldest(&self) -> io::Result<()> {
        for path in self.paths()?.iter().rev().skip(MOST_NOTICES) {
            if fs::remove_file(path).is_ok() {
                let mut count = File::options()
                    .append(true)
                    .create(true)
                    .open(self.dir.join("dropped"))?;
                count.write_all(b".")?;
            }
        }
        Ok(())
    }

    fn dirs(&self) -> impl Iterator<Item = &PathBuf> {
        self.second_dir.iter().chain([&self.dir])
    }

    /// Oldest first.
    fn paths(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for dir in self.dirs() {
            for entry in fs::read_dir(dir)? {
                paths.push(entry?.path());
            }
        }
        paths.retain(|path| {
            path.extension()
                .is_some_and(|extension| extension == "json")
        });
        paths.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
        Ok(paths)
    }

    pub fn reader<F: FnMut(&Notice) -> bool>(&self, wanted: F) -> Reader<'_, F> {
        Reader {
            queue: self,
            wanted,
            passed_over: HashSet::new(),
        }
    }

    /// Deletes these notices unread. The count of dropped ones is everybody's, so it stays.
    pub fn discard(&self, is_stale: impl FnMut(&Notice) -> bool) -> io::Result<()> {
        let mut reader = self.reader(is_stale);
        reader.take_wanted(usize::MAX, |_| Ok(())).map(drop)
    }

    fn take_dropped(&self) -> Option<Notice> {
        let mut paths = self.dirs().map(|dir| dir.join("dropped"));
        let (file, path) = paths.find_map(|path| Some((File::open(&path).ok()?, path)))?;
        fs::remove_file(path).ok()?;
        let count = file.metadata().ok()?.len();
        Some(Notice::new(
            None,
            Attention::Context,
            Event::Dropped { count },
        ))
    }
}

/// The time, but never the same twice, so that one process's notices keep their order.
fn next_nanosecond() -> u128 {
    static LAST: Mutex<u128> = Mutex::new(0);
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos();
    let mut last = LAST.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    *last = now.max(*last + 1);
    *last
}

pub struct Reader<'a, F> {
    queue: &'a Queue,
    wanted: F,
    /// Spares a reader that follows the queue from parsing others' notices again and again.
    passed_over: HashSet<PathBuf>,
}

impl<F: FnMut(&Notice) -> bool> Reader<'_, F> {
    /// Takes up to `most` notices off the queue, oldest first, and returns whether more wait.
    /// One that cannot be delivered goes back.
    pub fn take(
        &mut self,
        most: usize,
        mut deliver: impl FnMut(&Notice) -> io::Result<()>,
    ) -> io::Result<bool> {
        if let Some(dropped) = self.queue.take_dropped() {
            deliver(&dropped).inspect_err(|_| drop(self.queue.push(&dropped)))?;
        }
        self.take_wanted(most, deliver)
    }

    fn take_wanted(
        &mut self,
        most: usize,
        mut deliver: impl FnMut(&Notice) -> io::Result<()>,
    ) -> io::Result<bool> {
        let paths = self.queue.paths()?;
        let queued: HashSet<_> = paths.iter().collect();
        self.passed_over.retain(|path| queued.contains(path));
        let mut taken = 0;
        for path in paths {
            if self.passed_over.contains(&path) {
                continue;
            }
            let notice = fs::read(&path)
                .ok()
                .and_then(|json| serde_json::from_slice::<Notice>(&json).ok());
            match notice.filter(|notice| notice.is_of_this_version() && (self.wanted)(notice)) {
                None => drop(self.passed_over.insert(path)),
                Some(_) if taken == most => return Ok(true),
                Some(notice) if fs::remove_file(&path).is_ok() => {
                    deliver(&notice).inspect_err(|_| drop(self.queue.push(&notice)))?;
                    taken += 1;
                }
                Some(_) => {}
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue_of(counts: std::ops::Range<u64>) -> (tempfile::TempDir, Queue) {
        let dir = tempfile::tempdir().unwrap();
        let queue = Queue::new(dir.path().to_owned(), None);
        for count in counts {
            queue
                .push(&Notice::new(
                    None,
                    Attention::Turn,
                    Event::HeldBack { count },
                ))
                .unwrap();
        }
        (dir, queue)
    }

    fn take_all(queue: &Queue) -> Vec<Event> {
        let mut events = Vec::new();
        let keep = |notice: &Notice| {
            events.push(notice.event.clone());
            Ok(())
        };
        queue.reader(|_| true).take(usize::MAX, keep).unwrap();
        events
    }

    #[test]
    fn a_full_queue_drops_the_oldest_and_says_so() {
        let (_dir, queue) = queue_of(0..1003);
        let mut expected = vec![Event::Dropped { count: 3 }];
        expected.extend((3..1003).map(|count| Event::HeldBack { count }));
        assert_eq!(take_all(&queue), expected);
        assert_eq!(take_all(&queue), []);
    }

    #[test]
    fn a_notice_that_was_not_delivered_stays() {
        let (_dir, queue) = queue_of(0..1);
        let closed = |_: &Notice| Err(io::ErrorKind::BrokenPipe.into());
        assert!(queue.reader(|_| true).take(1, closed).is_err());
        assert_eq!(take_all(&queue), [Event::HeldBack { count: 0 }]);
    }

    #[test]
    fn the_count_of_dropped_notices_stays_until_it_is_delivered() {
        let (dir, queue) = queue_of(0..1);
        fs::write(dir.path().join("dropped"), "...").unwrap();
        queue.discard(|_| true).unwrap();
        let closed = |_: &Notice| Err(io::ErrorKind::BrokenPipe.into());
        assert!(queue.reader(|_| true).take(1, closed).is_err());
        assert_eq!(take_all(&queue), [Event::Dropped { count: 3 }]);
    }

    #[test]
    fn each_notice_goes_to_one_reader() {
        let (_dir, queue) = queue_of(0..200);
        let taken = std::thread::scope(|scope| {
            [(); 3]
                .map(|()| scope.spawn(|| take_all(&queue).len()))
                .map(|reader| reader.join().unwrap())
        });
        assert_eq!(taken.iter().sum::<usize>(), 200);
    }
}
