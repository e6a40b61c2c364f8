//! The selectors that go by cgroup: a path, and a container.

use std::collections::BTreeMap;

use super::selection::{Selected, ambiguous};
use super::{Caller, Service};
use crate::classify::cgroup::container_cgroup;
use crate::index::Index;
use crate::model::{Doubt, cgroup};
use crate::protocol::{RpcError, Selection};
use crate::source::{SharedTracking, TrackingGuard};

/// A new cgroup is named after a process in it, which can exit or move before it is read.
const MAX_ROUNDS: usize = 16;
const SHORT_ID: usize = 12;

impl Service {
    /// Narrows `selected`. With the probes, the index is then exact as of one moment.
    pub(super) async fn select_cgroup(
        &self,
        caller: Caller,
        mut tracking: TrackingGuard,
        selection: &Selection,
        selected: &mut Selected,
    ) -> Result<TrackingGuard, RpcError> {
        for round in 1.. {
            let fault = tracking.name_cgroups().err().map(Doubt::source);
            selected.doubt = selected.doubt.take().or(fault);
            let is_named = tracking.index.without_cgroup_path().next().is_none();
            if is_named || selected.doubt.is_some() || !tracking.sees_every_birth() {
                break;
            } else if round == MAX_ROUNDS {
                selected.doubt = Some(Doubt::UnknownCgroup);
                break;
            }
            let shared = SharedTracking::of(&tracking);
            drop(tracking);
            tokio::task::yield_now().await;
            tracking = shared.current_for(caller.scope()).await;
        }
        let (index, is_whole) = (&tracking.index, selected.doubt.is_none());
        let named = (selection.cgroup.as_deref()).map(|path| cgroup::resolve("/", path));
        let named = named.as_deref();
        if let Some(path) =
            named.filter(|path| is_whole && index.under_cgroup(path).next().is_none())
        {
            let found = self
                .facts
                .table()
                .cgroup_id(path)
                .map_err(RpcError::internal)?;
            found.ok_or_else(|| RpcError::params(format!("there is no v2 cgroup {path}")))?;
        }
        let container =
            (selection.container.as_deref()).map(|id| self.find_container(caller, index, id));
        let mut paths = Vec::from_iter(
            named
                .map(String::from)
                .into_iter()
                .chain(container.transpose()?),
        );
        paths.sort_by_key(String::len);
        if matches!(&paths[..], [outer, inner] if !cgroup::is_within(inner, outer)) {
            selected.found = Some(Vec::new());
        }
        selected.cgroup = paths.pop();
        Ok(tracking)
    }

    /// The cgroup of the one container, with a process that the caller may see, whose id begins so.
    fn find_container(&self, caller: Caller, index: &Index, id: &str) -> Result<String, RpcError> {
        let mut found = BTreeMap::new();
        for process in index
            .processes()
            .filter(|it| !id.is_empty() && caller.may_see(it))
        {
            if let Some((name, path)) = index
                .cgroup_path(process)
                .and_then(|it| container_cgroup(it))
                && name.starts_with(id)
                && !found.contains_key(name)
                && self.visible(caller, index, process.id.pid).is_some()
            {
                found.insert(name, path);
            }
        }
        if found.contains_key(id) {
            found.retain(|&name, _| name == id);
        }
        let short = |name: &&str| String::from_iter(name.chars().take(SHORT_ID.max(id.len() + 4)));
        match Vec::from_iter(found.values())[..] {
            [only] => Ok(only.to_string()),
            [] => Err(RpcError::params(format!(
                "no running container of yours has the id {id:.64}"
            ))),
            _ => Err(ambiguous("containers", id, found.keys().map(short))),
        }
    }
}
