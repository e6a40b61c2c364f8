//! From records on the ring to events of the index.

use bytemuck::{Pod, Zeroable};
use foldhash::HashSet;

use super::maps::Maps;
use crate::common::{Doubts, Entry, MarkEvent, MarkId, MarkRecord, ProcessEvent, kind};
use crate::index::{Comm, Event, Index, Process, Sighting};

pub fn apply(record: &[u8], index: &mut Index, maps: &Maps, incomplete: &mut HashSet<u32>) {
    if read::<u32>(record) == kind::MARK {
        let MarkEvent {
            ownership, record, ..
        } = read(record);
        index.apply(marked(ownership.mark, &record));
        if ownership.owner.pid != 0 {
            index.apply(Event::Owned(ownership));
        }
        return;
    }
    let ProcessEvent {
        kind,
        status,
        comm,
        mut entry,
    } = read(record);
    let (id, comm) = (entry.id(), Comm::new(bytemuck::bytes_of(&comm)));
    let unstored = entry.flags & Entry::UNSTORED != 0;
    let event = match kind {
        kind::FORK | kind::EXEC => {
            let forked = kind == kind::FORK;
            if unstored {
                follow_unstored(&mut entry, index, forked);
            }
            note_incomplete(&entry, incomplete);
            Event::Seen(
                Process::new(&entry, comm),
                if forked {
                    Sighting::Fork
                } else {
                    Sighting::Exec
                },
            )
        }
        kind::EXIT => {
            if unstored {
                // We may have written its entry just after the probe looked for one.
                maps.purge(id);
            }
            incomplete.remove(&id.pid);
            Event::Exited {
                id,
                comm: Some(comm),
                status: Some(status as i32),
            }
        }
        kind::MOVE => Event::Moved {
            id,
            cgroup: entry.cgroup,
        },
        kind::RENAME => Event::Renamed { id, comm },
        _ => return,
    };
    index.apply(event);
}

/// Nanoseconds since boot, if the record is of a fork.
pub fn fork_time(record: &[u8]) -> Option<u64> {
    (read::<u32>(record) == kind::FORK).then(|| read::<ProcessEvent>(record).entry.start)
}

pub fn marked(mark: MarkId, record: &MarkRecord) -> Event {
    Event::Marked {
        mark,
        value: Some(record.value.bytes().into()),
        began: record.began,
        doubts: record.doubts,
    }
}

pub fn note_incomplete(entry: &Entry, incomplete: &mut HashSet<u32>) {
    if entry.flags & (Entry::UNSTORED | Entry::PARTIAL) != 0 {
        incomplete.insert(entry.pid);
    }
}

/// The probes know no history of a process that is not in the map, so the index supplies it.
fn follow_unstored(entry: &mut Entry, index: &mut Index, forked: bool) {
    let Some(before) = index.get(if forked {
        entry.parent_id()
    } else {
        entry.id()
    }) else {
        return;
    };
    let reported = *entry;
    (entry.mark_count, entry.keep) = (0, before.keep);
    if !forked {
        entry.execs = before.execs.saturating_add(1);
    }
    entry.add_marks(&before.marks);
    if !entry.add_marks(reported.carried()) {
        for carried in reported.carried() {
            index.apply(Event::Marked {
                mark: carried.mark,
                value: None,
                began: entry.start,
                doubts: Doubts::INCOMPLETE,
            });
        }
    }
}

/// A record may be shorter than its type, which leaves the rest zero.
fn read<T: Pod>(record: &[u8]) -> T {
    let (mut value, len) = (<T as Zeroable>::zeroed(), record.len().min(size_of::<T>()));
    bytemuck::bytes_of_mut(&mut value)[..len].copy_from_slice(&record[..len]);
    value
}
