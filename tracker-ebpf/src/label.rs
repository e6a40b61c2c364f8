//! Reports the variables of an exec that name a test, since a server may soon overwrite them.

use core::hint::black_box;

use aya_ebpf::helpers::generated::bpf_probe_read_user_str;
use tracker_common::{LabelEvent, MAX_PATTERNS, Rules, kind};

use crate::maps::{Scratch, has_spare_room, put};

/// `entry` is the user address of the entry that the exec in `scratch` has just examined.
#[inline(never)]
pub fn report(scratch: &mut Scratch, rules: &Rules, entry: u64) -> Option<()> {
    has_spare_room().then_some(())?;
    let pattern = &rules.patterns[scratch.exec.label.wrapping_sub(1) as usize % MAX_PATTERNS];
    let event = &mut scratch.label_event;
    (event.kind, event.position) = (kind::LABEL, pattern.marker.into());
    event.id = scratch.event.entry.id();
    if event.time == 0 {
        event.time = crate::now();
    }
    let (into, value) = (
        event.value.as_mut_ptr().cast(),
        entry.wrapping_add(pattern.len.into()),
    );
    // SAFETY: the length is that of the buffer, and the helper checks the user address.
    let len = unsafe { bpf_probe_read_user_str(into, LabelEvent::VALUE_BYTES as u32, value as _) };
    (len > 0).then_some(())?;
    // Linux 6.1 loses a bound that is checked on a copy, so the length itself is bounded, last.
    let len = black_box(LabelEvent::HEADER_BYTES + len as usize).min(size_of::<LabelEvent>());
    let record = bytemuck::bytes_of(event).get(..len)?;
    put(record)
}
