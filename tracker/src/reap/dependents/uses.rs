//! Which members are shared servers, and which are in use.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracker_common::ProcessId;

use super::wiring::Wiring;
use super::{Scene, clients, hosting};
use crate::classify::server::{Server, is_container_monitor};
use crate::model::{Details, Doubt, Excuse, Process, Reading};
use crate::reap::plan::Plan;
use crate::reap::{Evidence, Step};

/// Why a member is left with its descendants, or why it may have to be.
pub type Reasons = BTreeMap<ProcessId, Result<Excuse, Doubt>>;

pub struct SharedServer<'a> {
    pub process: &'a Process,
    /// `None` for one that is known only by its shape.
    pub rule: Option<Arc<Server>>,
}

pub fn find(
    scene: &Scene,
    plan: &Plan,
    wiring: &mut Wiring,
    evidence: &mut Evidence,
) -> Step<Reasons> {
    let (options, mut found) = (&scene.request.options, Reasons::new());
    if options.force && !options.spares_shared_servers() {
        return Ok(found);
    }
    let candidates = Vec::from_iter(scene.candidates(plan));
    let heeds_any_use = options.unattended && !options.force;
    if heeds_any_use {
        wiring.add_sockets(evidence)?;
    }
    let mut servers = shared_servers(&candidates, wiring, &mut found, evidence)?;
    if options.spares_shared_servers() {
        for SharedServer { process, rule } in servers.drain(..) {
            let name = rule.map_or("a terminal multiplexer".into(), |rule| {
                rule.name.as_str().into()
            });
            found.insert(process.id, Ok(Excuse::Shared(name)));
        }
    }
    let mut watched = match heeds_any_use {
        true => Vec::from_iter(candidates.iter().map(|member| member.id)),
        false => Vec::from_iter(servers.iter().map(|server| server.process.id)),
    };
    watched.retain(|id| !found.contains_key(id));
    let mut uses = clients::find(scene, &watched, wiring, evidence)?;
    uses.extend(hosting::past_clients(scene, &servers, wiring));
    if heeds_any_use {
        uses.extend(hosting::handed_over(scene, &candidates, evidence)?);
    }
    for (id, usage) in uses {
        if !found.get(&id).is_some_and(Result::is_ok) {
            found.insert(id, usage.map(Excuse::InUse));
        }
    }
    for id in candidates.iter().map(|member| member.id) {
        let is_of_no_account = |doubt: &&Doubt| match doubt {
            // Whoever names the job, and overrides a keep that cannot be read, means this too.
            Doubt::FilesWithheld(_) => options.include_kept && !options.unattended,
            // Its files were read, and show that it is no shared server.
            _ => !heeds_any_use && wiring.files.contains_key(&id),
        };
        if let Some(doubt) = wiring
            .unread
            .get(&id)
            .filter(|doubt| !is_of_no_account(doubt))
        {
            found.entry(id).or_insert_with(|| Err(doubt.clone()));
        }
    }
    Ok(found)
}

/// Only those with a socket, since no other can have a client.
fn shared_servers<'a>(
    candidates: &[&'a Process],
    wiring: &mut Wiring,
    found: &mut Reasons,
    evidence: &mut Evidence,
) -> Step<Vec<SharedServer<'a>>> {
    let mut members = candidates.to_vec();
    members.retain(|member| !wiring.sockets_of(member.id).is_empty());
    let mut servers = Vec::new();
    let readings = evidence
        .programs
        .all(members.iter().map(|member| member.id))?;
    for (process, reading) in members.into_iter().zip(readings) {
        let id = process.id;
        let cause = match reading {
            Reading::Known(program) if program.server.is_some() || !program.hung => {
                let has_shape = wiring.files[&id].holds_a_terminals_master()
                    && may_be_known_by_shape(&program.details);
                if has_shape || program.server.is_some() {
                    let rule = program.server.clone();
                    servers.push(SharedServer { process, rule });
                }
                continue;
            }
            Reading::Known(_) => "the read of its command line hangs".into(),
            Reading::Absent => continue,
            Reading::Unreadable(cause) => cause.clone(),
        };
        found.insert(id, Err(Doubt::Unreadable(id, cause)));
    }
    if !servers.is_empty() {
        wiring.add_sockets(evidence)?;
    }
    let shaped = servers.iter().filter(|server| server.rule.is_none());
    evidence
        .is_assistant
        .all(shaped.map(|server| server.process.id))?;
    let mut confirmed = Vec::new();
    for server in servers {
        let id = server.process.id;
        let listens = wiring.listens_on_a_unix_socket(id);
        let is_shared = match (&server.rule, wiring.unread.get(&id)) {
            (_, Some(doubt)) => Err(doubt.clone()),
            (Some(rule), _) => Ok(listens || !rule.only_if_listening),
            (None, _) => match evidence.is_assistant.one(id)? {
                Reading::Unreadable(cause) if listens => Err(Doubt::Unreadable(id, cause.clone())),
                reading => Ok(listens && *reading == Reading::Known(false)),
            },
        };
        match is_shared {
            Ok(is_shared) => confirmed.extend(is_shared.then_some(server)),
            Err(doubt) => _ = found.insert(id, Err(doubt)),
        }
    }
    Ok(confirmed)
}

/// These hold a terminal and listen too, for one job alone.
fn may_be_known_by_shape(details: &Details) -> bool {
    details.comm.bytes() != env!("CARGO_PKG_NAME").as_bytes() && !is_container_monitor(details.comm)
}
