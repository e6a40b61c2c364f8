//! The tree of births.
//!
//! An exited process stays in it while it has descendants. Past the limits it is cut out and its
//! children go to its parent, so ancestry among live processes never depends on a limit.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::children::Children;
use super::{Comm, TestName};
use crate::model::{BootTime, Launch, Nesting};
use tracker_common::ProcessId;

/// How many exited processes are remembered.
pub const MAX_EXITED: usize = 16_384;
/// How many in one unbroken line, so that a process that hops pids does not displace the rest.
const MAX_EXITED_IN_LINE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ancestor {
    pub id: ProcessId,
    /// `None` while it is live.
    pub exited: Option<Exited>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exited {
    /// Empty, with no uid, for a process that is known only as somebody's parent.
    pub comm: Comm,
    pub uid: Option<u32>,
    pub at: Option<BootTime>,
    /// Of any job.
    pub was_owner: bool,
}

#[derive(Default)]
struct Node {
    parent: Option<ProcessId>,
    children: Children,
    /// Boxed, since the table of nodes has many more slots than exited processes.
    end: Option<Box<(Exited, Nesting)>>,
    /// Its own, or else the one that its parent had at its birth.
    launch: Option<Arc<Launch>>,
    /// The same.
    test: Option<Arc<TestName>>,
}

impl Node {
    fn exited(&self) -> Option<Exited> {
        self.end.as_ref().map(|end| end.0)
    }
}

#[derive(Default)]
pub struct Ancestry {
    nodes: HashMap<ProcessId, Node>,
    exited: BTreeSet<ProcessId>,
    /// The exited processes whose pid no other has had since.
    last_with_pid: HashMap<u32, ProcessId>,
    /// Lifts [`MAX_EXITED_IN_LINE`].
    pub keeps_whole_lines: bool,
}

impl Ancestry {
    pub fn add(&mut self, id: ProcessId, parent: ProcessId) {
        // A coarse id can be that of an exited process, whose place the new one must not inherit.
        let is_anothers = |node: &Node| node.parent.is_some_and(|known| known != parent);
        if id == id.coarse() && self.nodes.get(&id).is_some_and(is_anothers) {
            self.forget(id);
        }
        self.last_with_pid.remove(&id.pid);
        let node = self.nodes.entry(id).or_default();
        let (linked, has_children) = (node.parent.is_some(), !node.children.is_empty());
        if node.end.take().is_some() {
            self.exited.remove(&id);
        }
        // Scanned ids are coarse, so a parent's id can in principle be that of a descendant.
        let cyclic = parent == id || (has_children && self.ancestors(parent).any(|up| up.id == id));
        if linked || parent.pid == 0 || cyclic {
            return;
        }
        self.nodes.entry(parent).or_insert_with(|| {
            self.exited.insert(parent);
            Node {
                end: Some(Box::default()),
                ..Node::default()
            }
        });
        self.link(id, Some(parent));
        let inherited = self
            .launch(parent)
            .filter(|up| up.at <= BootTime::of_birth(id));
        if let Some((launch, node)) = inherited.cloned().zip(self.nodes.get_mut(&id)) {
            node.launch.get_or_insert(launch);
        }
        let inherited = self
            .test(parent)
            .filter(|up| up.at <= BootTime::of_birth(id));
        if let Some((test, node)) = inherited.cloned().zip(self.nodes.get_mut(&id)) {
            node.test.get_or_insert(test);
        }
        self.enforce_limit();
    }

    pub fn note_launch(&mut self, mut launch: Launch) {
        let Some(node) = self.nodes.get_mut(&launch.by) else {
            return;
        };
        if let Some(before) = &node.launch {
            // A daemon leaves for `/` and may exec again. Otherwise this only shares the bytes.
            let has_left = before.by == launch.by && launch.directory.as_deref() == Some(b"/");
            if before.uid == launch.uid && (has_left || before.directory == launch.directory) {
                launch.directory.clone_from(&before.directory);
            }
        }
        node.launch = Some(Arc::new(launch));
    }

    /// The variables of one exec may come one by one.
    pub fn note_test(&mut self, id: ProcessId, test: TestName) {
        match self.nodes.get_mut(&id).map(|node| &mut node.test) {
            Some(Some(known)) if known.at == test.at => {
                Arc::make_mut(known).parts.extend(test.parts)
            }
            Some(known) => *known = Some(Arc::new(test)),
            None => {}
        }
    }

    pub fn test(&self, id: ProcessId) -> Option<&Arc<TestName>> {
        self.nodes.get(&id)?.test.as_ref()
    }

    pub fn launch(&self, id: ProcessId) -> Option<&Arc<Launch>> {
        self.nodes.get(&id)?.launch.as_ref()
    }

    pub fn exited(&self, id: ProcessId) -> Option<Exited> {
        self.nodes.get(&id)?.exited()
    }

    pub fn exited_with_pid(&self, pid: u32) -> Option<ProcessId> {
        self.last_with_pid.get(&pid).copied()
    }

    pub fn nesting(&self, id: ProcessId) -> Option<&Nesting> {
        Some(&self.nodes.get(&id)?.end.as_ref()?.1)
    }

    pub fn remove(&mut self, id: ProcessId, exited: Exited, nesting: &Nesting) {
        let Some(node) = self.nodes.get_mut(&id) else {
            return;
        };
        if node.children.is_empty() {
            return self.prune(id);
        }
        node.end = Some(Box::new((exited, nesting.clone())));
        self.last_with_pid.insert(id.pid, id);
        self.exited.insert(id);
        // Keep the first of a long line, which tell how it began.
        let line = self.ancestors(id).take_while(|up| up.exited.is_some());
        let is_full = line.take(MAX_EXITED_IN_LINE).count() == MAX_EXITED_IN_LINE;
        if is_full && !self.keeps_whole_lines {
            self.cut_out(id);
        }
        self.enforce_limit();
    }

    /// Its children go to its parent.
    pub fn forget(&mut self, id: ProcessId) {
        self.cut_out(id);
    }

    /// Drops a leaf, and the exited ancestors that were there only for it.
    fn prune(&mut self, mut id: ProcessId) {
        while let Some(parent) = self.cut_out(id) {
            match self.nodes.get(&parent) {
                Some(node) if node.end.is_some() && node.children.is_empty() => id = parent,
                _ => return,
            }
        }
    }

    fn enforce_limit(&mut self) {
        if self.exited.len() > MAX_EXITED
            && let Some(&oldest) = self.exited.first()
        {
            self.cut_out(oldest);
        }
    }

    /// Returns the node's parent, which takes its children.
    fn cut_out(&mut self, id: ProcessId) -> Option<ProcessId> {
        let node = self.nodes.remove(&id)?;
        if node.end.is_some() {
            self.exited.remove(&id);
            if self.exited_with_pid(id.pid) == Some(id) {
                self.last_with_pid.remove(&id.pid);
            }
        }
        for child in node.children.since(0) {
            self.link(child, node.parent);
        }
        self.nodes.get_mut(&node.parent?)?.children.remove(id);
        node.parent
    }

    fn link(&mut self, child: ProcessId, parent: Option<ProcessId>) {
        if let Some(node) = self.nodes.get_mut(&child) {
            node.parent = parent;
        }
        if let Some(node) = parent.and_then(|parent| self.nodes.get_mut(&parent)) {
            node.children.insert(child);
        }
    }

    pub fn ancestors(&self, id: ProcessId) -> impl Iterator<Item = Ancestor> {
        let mut next = self.nodes.get(&id).and_then(|node| node.parent);
        std::iter::from_fn(move || {
            let id = next?;
            let node = self.nodes.get(&id)?;
            next = node.parent;
            Some(Ancestor {
                id,
                exited: node.exited(),
            })
        })
    }

    pub fn children(&self, parent: ProcessId, since: u64) -> impl Iterator<Item = ProcessId> {
        let node = self.nodes.get(&parent).into_iter();
        node.flat_map(move |node| node.children.since(since))
    }

    /// Depth first, with the exited ones, and without the branches that begin at one to `skip`.
    pub fn subtree(
        &self,
        root: ProcessId,
        skip: impl Fn(ProcessId) -> bool,
    ) -> impl Iterator<Item = ProcessId> {
        let mut pending = vec![root];
        std::iter::from_fn(move || {
            let id = pending.pop()?;
            let children = self.nodes.get(&id)?.children.since(0).rev();
            pending.extend(children.filter(|&child| !skip(child)));
            Some(id)
        })
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.nodes.len()
    }
}
