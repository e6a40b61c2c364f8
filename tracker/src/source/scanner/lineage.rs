//! The lineage rules, applied to an environment that was read from the process table.

use bytemuck::Zeroable;

use crate::common::{Doubts, Entry, Exec, Found};
use crate::index::{Event, Index, UNKNOWN_CGROUP};
use crate::source::markers::{Markers, padded};
use crate::source::{Environment, Observation};

/// Treats the observed environment as one more exec of `entry`, and announces the marks it adds.
pub fn derive(
    index: &mut Index,
    markers: &Markers,
    mut entry: Entry,
    observation: &Observation,
) -> Entry {
    (entry.uid, entry.cgroup) = (observation.uid, UNKNOWN_CGROUP);
    entry.flags &= !(Entry::KERNEL_THREAD | Entry::PARTIAL);
    if observation.kernel_thread {
        entry.flags |= Entry::KERNEL_THREAD;
    }
    let Environment::Entries(entries) = &observation.environment else {
        return entry;
    };
    // The time of the exec is not on record. It cannot have come before the birth.
    let began = observation.id.start;
    let mut exec = Exec::zeroed();
    exec.begin();
    for text in entries {
        let doubts = match exec.examine(&markers.rules, &padded(text), &mut entry) {
            Found::Nothing | Found::ValueTooLong => continue,
            Found::MarkTooDeep => Doubts::INCOMPLETE,
            Found::Mark | Found::MarkByRelease => {
                entry.disown_last_mark();
                Doubts::SCANNED
            }
        };
        index.apply(Event::Marked {
            mark: exec.mark,
            value: Some(exec.value.bytes().into()),
            began,
            doubts,
        });
    }
    exec.finish(&markers.rules, &mut entry, || began);
    entry
}
