//! What processes use. It changes all the time, so it is read afresh and never cached.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::platform::{Listeners, Table};
use super::{Depth, Reader};
use crate::index::Process;

/// The most ports that are listed for one process or job.
const MAX_PORTS: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub rss_bytes: u64,
    pub swap_bytes: u64,
    /// User and system time since the start.
    pub cpu_ms: u64,
    /// Of listening TCP sockets and unconnected UDP ones, in rising order.
    pub ports: Vec<u16>,
}

impl Usage {
    pub fn total<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut total = Self::default();
        for part in parts {
            total.rss_bytes += part.rss_bytes;
            total.swap_bytes += part.swap_bytes;
            total.cpu_ms += part.cpu_ms;
            total.ports.extend(&part.ports);
        }
        total.tidy()
    }

    fn tidy(mut self) -> Self {
        self.ports.sort_unstable();
        self.ports.dedup();
        self.ports.truncate(MAX_PORTS);
        self
    }
}

/// `None` for a process that is gone or cannot be read. One that is slow to list its files has no
/// ports, and without `listeners` none has.
pub(super) async fn read<'a>(
    reader: &Reader,
    table: Arc<Table>,
    listeners: Option<Listeners>,
    processes: impl Iterator<Item = &'a Process>,
) -> Vec<Option<Usage>> {
    let (ids, pids): (Vec<_>, Vec<_>) = processes
        .map(|process| (process.id, process.id.pid))
        .unzip();
    let read =
        move |pid, depth| table.usage(pid, listeners.as_ref().filter(|_| depth == Depth::Full));
    let readings = reader.read(&pids, read).await.into_iter().zip(ids);
    readings
        .map(|(reading, id)| {
            let (found, usage) = reading?.ok()?;
            found.matches(id).then(|| usage.tidy())
        })
        .collect()
}
