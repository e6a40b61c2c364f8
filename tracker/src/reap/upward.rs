//! A search up the tree of births, for many processes at once.

use foldhash::HashMap;
use tracker_common::ProcessId;

use crate::index::Index;

/// Finds, for many processes, the nearest of each and its ancestors on which `decide` has an
/// answer. It visits each ancestor once in all.
pub struct Upward<'a, T, F> {
    index: &'a Index,
    decide: F,
    known: HashMap<ProcessId, Option<T>>,
}

impl<'a, T: Copy, F: Fn(ProcessId) -> Option<T>> Upward<'a, T, F> {
    pub fn new(index: &'a Index, decide: F) -> Self {
        Self {
            index,
            decide,
            known: HashMap::default(),
        }
    }

    pub fn nearest(&mut self, id: ProcessId) -> Option<T> {
        let (mut path, mut answer) = (Vec::new(), None);
        for id in std::iter::once(id).chain(self.index.ancestors(id).map(|up| up.id)) {
            if let Some(&known) = self.known.get(&id) {
                answer = known;
                break;
            }
            path.push(id);
            answer = (self.decide)(id);
            if answer.is_some() {
                break;
            }
        }
        self.known.extend(path.into_iter().map(|id| (id, answer)));
        answer
    }
}
