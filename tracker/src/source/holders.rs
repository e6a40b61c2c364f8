//! Which processes hold a port or a file.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tracker_common::ProcessId;

use super::deadline::too_slow;
use super::platform::{Listeners, Table};
use super::{Depth, Reader};
use crate::model::{FileId, Process};

/// A search is asked for by hand, and a server can have a great many descriptors.
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct FoundHolders {
    /// In the order in which they were given.
    pub holders: Vec<Process>,
    /// Anybody can see that it is held, as with a port.
    pub is_public: bool,
    /// Some process that is not among them, or that we may not read, holds it too.
    pub has_others: bool,
    /// Why there may be more.
    pub fault: Option<io::Error>,
}

impl FoundHolders {
    fn failed(error: io::Error) -> Self {
        Self {
            fault: Some(error),
            ..Self::default()
        }
    }
}

pub struct Holders {
    table: Arc<Table>,
    reader: Reader,
}

impl Holders {
    pub fn new(table: Arc<Table>) -> Self {
        let reader = Reader::new(DEADLINE);
        Self { table, reader }
    }

    pub async fn of_file(&self, processes: &[Process], file: FileId) -> FoundHolders {
        let read = move |table: &Table, pid| {
            let (id, holds) = table.holds(pid, file)?;
            Ok(holds.then_some((id, ())))
        };
        self.search(processes, read).await.0
    }

    /// Those of the processes to which the path beside them means what it does to `viewer`. In a
    /// container or a sandbox, it can be another directory.
    pub async fn sharing_paths(
        &self,
        places: Vec<(Process, Box<[u8]>)>,
        viewer: u32,
    ) -> FoundHolders {
        if let Err(error) = self.table.place_of(viewer, b"/") {
            return FoundHolders::failed(error);
        }
        let mut paths: HashMap<u32, Vec<Box<[u8]>>> = HashMap::default();
        let mut processes = Vec::new();
        for (process, path) in places {
            let own = paths.entry(process.id.pid).or_default();
            own.push(path);
            processes.extend((own.len() == 1).then_some(process));
        }
        let viewers = self.table.namespaces(viewer).ok().map(|it| it.mount);
        let read = move |table: &Table, pid| {
            let mut is_shared = viewers == Some(table.namespaces(pid)?.mount);
            for path in paths.get(&pid).into_iter().flatten() {
                is_shared =
                    is_shared || table.place_of(pid, path)? == table.place_of(viewer, path)?;
            }
            Ok(is_shared.then_some((table.identify(pid)?, ())))
        };
        self.search(&processes, read).await.0
    }

    /// In whichever network each of them is.
    pub async fn of_port_anywhere(&self, processes: &[Process], port: u16) -> FoundHolders {
        let listeners = Listeners::default();
        let read = move |table: &Table, pid| {
            let (id, ports) = table.ports(pid, &listeners)?;
            Ok(ports.contains(&port).then_some((id, ())))
        };
        self.search(processes, read).await.0
    }

    /// In the network that `viewer` is in. A container's port of that number is another port.
    pub async fn of_port(&self, processes: &[Process], port: u16, viewer: u32) -> FoundHolders {
        let wanted = match self.sockets_on(port, viewer).await {
            Ok(sockets) if sockets.is_empty() => return FoundHolders::default(),
            Ok(sockets) => sockets,
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                return self.of_port_anywhere(processes, port).await;
            }
            Err(error) => return FoundHolders::failed(error),
        };
        let read = move |table: &Table, pid| {
            let found = table.holder_of(pid, |socket| wanted.contains(&socket))?;
            Ok(found.map(|(holder, sockets)| (holder.id, sockets)))
        };
        let (mut found, held) = self.search(processes, read).await;
        found.is_public = true;
        let held: HashSet<u64> = held.into_iter().flatten().collect();
        // Listed again, since a socket that nobody was found with may have been closed.
        match self.sockets_on(port, viewer).await {
            Ok(sockets) => found.has_others = found.fault.is_none() && !sockets.is_subset(&held),
            Err(error) => found.fault = Some(error),
        }
        found
    }

    async fn sockets_on(&self, port: u16, viewer: u32) -> io::Result<HashSet<u64>> {
        let table = self.table.clone();
        let read = move |pid, depth| (depth == Depth::Full).then(|| table.sockets_on(pid, port));
        let sockets = self
            .reader
            .read(&[viewer], read)
            .await
            .pop()
            .flatten()
            .flatten();
        Ok(sockets
            .ok_or_else(|| too_slow(viewer))??
            .into_iter()
            .collect())
    }

    /// One that is gone, or not ours to read, holds nothing.
    async fn search<T: Send + 'static>(
        &self,
        processes: &[Process],
        read: impl Fn(&Table, u32) -> io::Result<Option<(ProcessId, T)>> + Send + Sync + 'static,
    ) -> (FoundHolders, Vec<T>) {
        let pids = Vec::from_iter(processes.iter().map(|process| process.id.pid));
        let table = self.table.clone();
        let read = move |pid, depth| (depth == Depth::Full).then(|| read(&table, pid));
        let (mut found, mut held) = (FoundHolders::default(), Vec::new());
        for (process, reading) in processes.iter().zip(self.reader.read(&pids, read).await) {
            match reading
                .flatten()
                .unwrap_or_else(|| Err(too_slow(process.id.pid)))
            {
                Ok(Some((id, what))) if id.matches(process.id) => {
                    found.holders.push(process.clone());
                    held.push(what);
                }
                Ok(_) => {}
                Err(error) => match error.kind() {
                    ErrorKind::NotFound | ErrorKind::PermissionDenied => {}
                    _ => found.fault = Some(error),
                },
            }
        }
        (found, held)
    }
}
