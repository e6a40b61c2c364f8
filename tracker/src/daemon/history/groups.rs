//! Past reaps, added up by marker, user or directory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::row::Row;
use crate::protocol::{GroupKey, Grouping, ReapGroup};

pub struct Groups {
    by: Grouping,
    groups: BTreeMap<GroupKey, ReapGroup>,
}

impl Groups {
    pub fn new(by: Grouping) -> Self {
        let groups = BTreeMap::new();
        Self { by, groups }
    }

    pub fn add(&mut self, Row { reap, private }: &Row) {
        let (job, whole) = (
            reap.subject.job.as_ref(),
            (reap.processes(), reap.result.freed_bytes),
        );
        let mut key = GroupKey {
            report_only: reap.report_only,
            ..GroupKey::default()
        };
        match self.by {
            Grouping::Marker => key.marker = job.map(|job| job.name.clone()),
            Grouping::Directory => {
                key.directory = (reap.result.leftovers.iter()).find_map(|one| one.directory.clone())
            }
            Grouping::User if private.shares.is_empty() => {
                key.uid = Some(job.map_or(reap.subject.uid, |job| job.uid))
            }
            Grouping::User => {
                for (&uid, &share) in &private.shares {
                    let uid = Some(uid);
                    self.count(GroupKey { uid, ..key.clone() }, share);
                }
                return;
            }
        }
        self.count(key, whole);
    }

    fn count(&mut self, key: GroupKey, (processes, freed_bytes): (usize, u64)) {
        let group = self.groups.entry(key.clone()).or_insert(ReapGroup {
            key,
            reaps: 0,
            processes: 0,
            freed_bytes: 0,
        });
        group.reaps += 1;
        group.processes += processes;
        group.freed_bytes += freed_bytes;
    }

    pub fn largest(self, limit: usize) -> Vec<ReapGroup> {
        let mut groups = Vec::from_iter(self.groups.into_values());
        groups.sort_by_key(|group| Reverse((group.processes, group.freed_bytes)));
        groups.truncate(limit);
        groups
    }
}
