//! The paths of cgroups, which the probes know only by their ids.

use std::io::{self, ErrorKind};

use tracker_common::ProcessId;

use super::Tracking;
use crate::index::{Event, UNKNOWN_CGROUP, cgroup_id_for_path};

impl Tracking {
    /// Gives the index the cgroup paths that it lacks. Look-ups by cgroup need this first. The
    /// error says why they may still miss processes.
    pub fn name_cgroups(&mut self) -> io::Result<()> {
        let mut named = Ok(());
        #[cfg(target_os = "linux")]
        if let super::Source::Probes(probes) = &mut self.source {
            named = probes.catch_up_with_moves(&mut self.index);
            self.absorb_effects();
        }
        let unnamed: Vec<_> = self
            .index
            .without_cgroup_path()
            .map(|process| (process.id, process.cgroup))
            .collect();
        for (id, cgroup) in unnamed {
            match self.name_cgroup_of(id, cgroup) {
                Err(error) if error.kind() != ErrorKind::NotFound => named = Err(error),
                _ => {}
            }
        }
        named
    }

    fn name_cgroup_of(&mut self, id: ProcessId, mut cgroup: u64) -> io::Result<()> {
        let (index, table) = (&self.index, &self.observer().table);
        // An older member may have told it.
        if index
            .get(id)
            .is_some_and(|process| index.cgroup_path(process).is_some())
        {
            return Ok(());
        }
        let Some(path) = table.cgroup(id.pid)? else {
            return Ok(());
        };
        if cgroup == UNKNOWN_CGROUP {
            cgroup = cgroup_id_for_path(&path);
            self.index.apply(Event::Moved { id, cgroup });
        } else if table
            .cgroup_id(&path)?
            .is_some_and(|actual| actual != cgroup)
        {
            // It has just moved, and the event is on its way.
            return Ok(());
        }
        self.index.apply(Event::CgroupNamed {
            cgroup,
            path: path.into(),
        });
        Ok(())
    }
}
