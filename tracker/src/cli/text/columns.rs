//! The columns and cells that several tables have. Each table ranks them itself.

use std::time::Duration;

use super::{Column, Cut, Page, list, size, span};
use crate::protocol::{MarkInfo, Place};
use crate::source::Usage;

pub const PID: Column = Column::number("PID");
pub const AGE: Column = Column::number("AGE");
pub const PROCESSES: Column = Column::number("PROCS");
pub const MEMORY: Column = Column::number("MEM").if_any();
pub const SWAP: Column = Column::number("SWAP").if_any();
pub const CPU: Column = Column::number("CPU").if_any();
pub const PORTS: Column = Column::text("PORTS").elided(Cut::List, 6).if_any();
pub const PANE: Column = Column::text("PANE").elided(Cut::End, 10).if_any();
pub const CONTAINER: Column = Column::text("CONTAINER").elided(Cut::End, 13).if_any();
pub const DIRECTORY: Column = Column::text("DIRECTORY").elided(Cut::Start, 12).if_any();
pub const USER: Column = Column::text("USER").elided(Cut::End, 8);

/// The first column to go if every row is the reader's own, and otherwise `among_others`.
pub fn user(page: &Page, mut uids: impl Iterator<Item = u32>, among_others: Column) -> Column {
    match uids.all(|uid| uid == page.reader) {
        true => USER.optional(u8::MAX),
        false => among_others,
    }
}

pub fn memory(usage: &Option<Usage>) -> Option<String> {
    usage.as_ref().map(|usage| size(usage.memory_bytes))
}

pub fn swap(usage: &Option<Usage>) -> Option<String> {
    any_size(usage.as_ref()?.swap_bytes)
}

pub fn cpu(usage: &Option<Usage>) -> Option<String> {
    usage.as_ref().map(|usage| cpu_time(usage.cpu_ms))
}

pub fn ports(usage: &Option<Usage>) -> Option<String> {
    let usage = usage.as_ref()?;
    port_list(&usage.ports, usage.ports_incomplete)
}

pub fn any_size(bytes: u64) -> Option<String> {
    (bytes > 0).then(|| size(bytes))
}

pub fn cpu_time(milliseconds: u64) -> String {
    span(Duration::from_millis(milliseconds))
}

pub fn port_list(ports: &[u16], is_incomplete: bool) -> Option<String> {
    let text = list(ports) + if is_incomplete { "?" } else { "" };
    (!text.is_empty()).then_some(text)
}

/// `1.2G of memory and 300M of swap`
pub fn memory_and_swap(memory_bytes: u64, swap_bytes: u64) -> String {
    let swap = any_size(swap_bytes).map(|swap| format!(" and {swap} of swap"));
    format!(
        "{} of memory{}",
        size(memory_bytes),
        swap.unwrap_or_default()
    )
}

/// The container's id as short as Docker shows it, and the pod.
pub fn place(place: &Place) -> Option<String> {
    let container = place.container.as_deref().map(|id| match id.len() {
        64 => id.get(..12).unwrap_or(id).to_owned(),
        _ => id.to_owned(),
    });
    let pod = place.pod.as_ref().map(|pod| format!("pod {pod}"));
    let parts = Vec::from_iter(container.into_iter().chain(pod));
    (!parts.is_empty()).then(|| parts.join(" "))
}

/// `A=1 B=2(kept)`
pub fn marks(marks: &[MarkInfo]) -> Option<String> {
    let shown = |mark: &MarkInfo| format!("{}={}{}", mark.name, mark.value, kept(mark));
    (!marks.is_empty()).then(|| Vec::from_iter(marks.iter().map(shown)).join(" "))
}

/// The id of the innermost job that the reader can name.
pub fn job_id(marks: &[MarkInfo]) -> Option<String> {
    let shown = |mark: &MarkInfo| Some(format!("{}{}", mark.id.as_ref()?, kept(mark)));
    marks.iter().rev().find_map(shown)
}

fn kept(mark: &MarkInfo) -> &'static str {
    if mark.kept { "(kept)" } else { "" }
}
