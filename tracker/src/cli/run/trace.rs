//! A job's processes in the Trace Event Format, which Perfetto and Chrome open.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};

use serde_json::json;

use crate::launch::{Recording, Span};

/// The viewer shows the job as one process, and each row of the timeline as a thread of it.
const JOB: u32 = 1;
const MAX_NAME_BYTES: usize = 80;

/// `now_us` is where the processes end that still run.
pub fn write(
    mut out: impl Write,
    recording: &Recording,
    title: &str,
    now_us: u64,
) -> io::Result<()> {
    let mut spans = Vec::from_iter(&recording.spans);
    spans.sort_by_key(|span| (span.start_us, span.pid));
    let origin = spans.first().map_or(0, |first| first.start_us);
    let about = json!({"complete": recording.gap.is_none(), "cause": recording.gap});
    let title = json!({"ph": "M", "pid": JOB, "name": "process_name", "args": {"name": title}});
    write!(
        out,
        r#"{{"displayTimeUnit":"ms","otherData":{about},"traceEvents":["#
    )?;
    write!(out, "\n{title}")?;
    let mut rows = Rows::default();
    for span in spans {
        let end_us = span.end_us.unwrap_or(now_us).max(span.start_us);
        let Span {
            pid,
            ppid,
            status,
            command,
            ..
        } = span;
        let name = command.as_ref().unwrap_or(&span.comm);
        let event = json!({
            "ph": "X", "cat": "process", "name": name[..name.floor_char_boundary(MAX_NAME_BYTES)],
            "pid": JOB, "tid": rows.take(span.start_us, end_us),
            "ts": span.start_us - origin, "dur": end_us - span.start_us,
            "args": {
                "pid": pid, "ppid": ppid, "command": command, "running": span.end_us.is_none(),
                "exit_code": status.exit_code, "signal": status.signal,
            },
        });
        write!(out, ",\n{event}")?;
    }
    writeln!(out, "\n]}}")?;
    out.flush()
}

/// The format lets slices of one row nest and never overlap, so each process has a row to itself.
#[derive(Default)]
struct Rows {
    /// With the times at which they become free.
    taken: BinaryHeap<Reverse<(u64, u32)>>,
    free: BinaryHeap<Reverse<u32>>,
}

impl Rows {
    /// The first that is free. Calls come in the order of `start`.
    fn take(&mut self, start: u64, end: u64) -> u32 {
        while let Some(&Reverse((until, row))) = self.taken.peek()
            && until < start
        {
            self.taken.pop();
            self.free.push(Reverse(row));
        }
        let row = (self.free.pop()).map_or(self.taken.len() as u32 + 1, |Reverse(row)| row);
        self.taken.push(Reverse((end, row)));
        row
    }
}
