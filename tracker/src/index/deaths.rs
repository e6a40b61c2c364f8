//! The processes that have ended lately.
//!
//! The latest are all there. When they make room, each goes to a queue for its user and its kind of
//! death, and the longest queue of the user who has the most gives way. So a storm of short
//! commands displaces only its like.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{BootTime, Death};

const LATEST: usize = 4096;
const EARLIER: usize = 2048;

/// How it ended and how long it had lived. The larger, the more likely somebody will ask.
type Kind = (u8, u8);
const UNREMARKABLE: Kind = (0, 0);

fn kind(death: &Death) -> Kind {
    let is_by_a_signal = death.signal.is_some() || death.exit.fatal_signal().is_some();
    let ending = match death.exit.status {
        // Every `| head` makes one.
        Some(libc::SIGPIPE) => 1,
        _ if is_by_a_signal => 2,
        Some(0) | None => 0,
        Some(_) => 1,
    };
    let life = match (death.at.since(BootTime::of_birth(death.of.process.id))).as_secs() {
        0 => 0,
        1..60 => 1,
        _ => 2,
    };
    (life, ending)
}

#[derive(Default)]
struct OfUser {
    count: usize,
    queues: BTreeMap<Kind, VecDeque<Arc<Death>>>,
}

#[derive(Default)]
pub struct Deaths {
    latest: VecDeque<Arc<Death>>,
    earlier: HashMap<u32, OfUser>,
    earlier_count: usize,
}

impl Deaths {
    pub fn add(&mut self, death: Arc<Death>) {
        if self.latest.len() == LATEST
            && let Some(oldest) = self.latest.pop_front()
        {
            self.set_aside(oldest);
        }
        self.latest.push_back(death);
    }

    fn set_aside(&mut self, death: Arc<Death>) {
        let kind = kind(&death);
        if kind == UNREMARKABLE {
            return;
        }
        let user = self.earlier.entry(death.of.process.uid).or_default();
        user.queues.entry(kind).or_default().push_back(death);
        user.count += 1;
        self.earlier_count += 1;
        if self.earlier_count > EARLIER {
            self.make_room();
        }
    }

    fn make_room(&mut self) -> Option<()> {
        let (&uid, user) = self.earlier.iter_mut().max_by_key(|(_, user)| user.count)?;
        let queue = user.queues.values_mut().max_by_key(|queue| queue.len())?;
        queue.pop_front()?;
        if queue.len() < queue.capacity() / 4 {
            queue.shrink_to_fit();
        }
        (user.count, self.earlier_count) = (user.count - 1, self.earlier_count - 1);
        if user.count == 0 {
            self.earlier.remove(&uid);
        }
        Some(())
    }

    /// The last to have ended of those that `is_wanted`, as far as no storm has followed.
    pub fn latest(&self, is_wanted: impl Fn(&Death) -> bool) -> Option<&Arc<Death>> {
        self.latest.iter().rfind(|death| is_wanted(death))
    }

    /// All that `is_wanted`. Several may have had one pid, so the likeliest to be meant is first.
    pub fn all(&self, is_wanted: impl Fn(&Death) -> bool) -> Vec<&Arc<Death>> {
        let earlier = self.earlier.values().flat_map(|user| user.queues.values());
        let all = self.latest.iter().chain(earlier.flatten());
        let mut found = Vec::from_iter(all.filter(|death| is_wanted(death)));
        found.sort_by_key(|death| std::cmp::Reverse((kind(death) != UNREMARKABLE, death.at)));
        found
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use tracker_common::Entry;

    use super::*;
    use crate::model::{Comm, Exit, Process, Remembered};

    fn death(pid: u32, uid: u32, seconds: u64, status: i32) -> Arc<Death> {
        let entry = Entry {
            pid,
            uid,
            ..Entry::zeroed()
        };
        let (process, status) = (Process::new(&entry, Comm::default()), Some(status));
        Arc::new(Death {
            of: Remembered {
                process,
                launch: None,
            },
            at: BootTime::from_nanos(seconds * 1_000_000_000),
            exit: Exit {
                status,
                ..Exit::default()
            },
            signal: None,
        })
    }

    #[test]
    fn a_storm_displaces_only_its_like() {
        let mut deaths = Deaths::default();
        deaths.add(death(1, 1000, 3600, libc::SIGKILL));
        deaths.add(death(2, 1001, 0, libc::SIGKILL));
        deaths.add(death(3, 1000, 0, libc::SIGKILL));
        for status in [0, 1 << 8, libc::SIGKILL] {
            (0..10_000).for_each(|_| deaths.add(death(9, 1000, 0, status)));
        }
        let count = |pid| deaths.all(|it| it.of.process.id.pid == pid).len();
        assert_eq!([1, 2, 3, 9].map(count), [1, 1, 0, LATEST + EARLIER - 2]);
    }
}
