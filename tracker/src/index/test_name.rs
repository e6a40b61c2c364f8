//! The test that started a process, from the variables of its exec.

use std::collections::BTreeMap;

use crate::model::BootTime;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TestName {
    /// That of the exec.
    pub at: BootTime,
    /// The values, by the positions of their variables in the configuration.
    pub parts: BTreeMap<u32, Box<[u8]>>,
    /// The uid of the process that showed them, and the depth of its pid namespace.
    pub(super) shown_by: (u32, usize),
}

impl TestName {
    const MAX_PART_BYTES: usize = tracker_common::LabelEvent::VALUE_BYTES - 1;

    /// `None` if none has a value.
    pub fn new<'a>(at: BootTime, parts: impl Iterator<Item = (u32, &'a [u8])>) -> Option<Self> {
        let cut = |value: &[u8]| value[..value.len().min(Self::MAX_PART_BYTES)].into();
        let parts = parts.filter(|(_, value)| !value.is_empty());
        let parts = BTreeMap::from_iter(parts.map(|(position, value)| (position, cut(value))));
        (!parts.is_empty()).then_some(Self {
            at,
            parts,
            ..Self::default()
        })
    }

    pub fn text(&self) -> String {
        let parts = Vec::from_iter(self.parts.values().map(AsRef::as_ref));
        String::from_utf8_lossy(&parts.join(&b' ')).into()
    }
}
