//! `processes.tree`: the labelled descendants of a process, or the processes of a job.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::describe::{Described, Excerpt};
use super::sight::Sight;
use super::{Caller, Service};
use crate::classify::invocation::Invocation;
use crate::classify::label::{KnownCommands, wrapped_command};
use crate::classify::mcp::{self, Candidate, config::MAX_SERVERS};
use crate::index::{Index, Process};
use crate::model::{BootTime, Selector};
use crate::protocol::{Basis, Node, RpcError, Selection, Tree, TreeParams};
use crate::source::facts::{FRESH, Fact, fault_of};
use crate::source::{Extent, SharedTracking, platform};
use tracker_common::ProcessId;

const MAX_KNOWN_COMMANDS: usize = 256;
/// The words in all the commands and arguments of a request's servers.
const MAX_SERVER_WORDS: usize = 4096;

/// A process of the tree.
struct Member {
    described: Described,
    invocation: Invocation,
    /// The position of its nearest ancestor in the tree.
    parent: Option<usize>,
}

impl Service {
    pub async fn tree(&self, caller: Caller, params: TreeParams) -> Result<Tree, RpcError> {
        check_limits(&params)?;
        let known = KnownCommands::new(&params.known_commands);
        let sight = self.sight(caller, params.unredacted);
        let (wrappers, unread) = self.wrappers_of(&sight, &known).await;
        let selection = Selection {
            marker: params.marker.clone(),
            job: params.job.clone(),
            uid: params.uid,
            ..Selection::default()
        };
        let (tracking, target) = match (params.pid, self.named_job(caller, &selection).await?) {
            (Some(pid), None) if params.uid.is_none() => {
                let tracking = self.tracking.current_for(caller.scope()).await;
                let root = self
                    .visible(caller, &tracking.index, pid)
                    .map(|root| root.id);
                (tracking, root.map(Selector::Subtree))
            }
            (None, Some(job)) => {
                let (tracking, mark) = self.find_job(caller, &job).await?;
                (tracking, Some(Selector::Job(mark)))
            }
            _ => {
                return Err(RpcError::params(
                    "a tree is of either pid, or marker or job (with uid)",
                ));
            }
        };
        let cause = tracking
            .gap(caller.scope())
            .map(ToString::to_string)
            .or(unread);
        let Some(target) = target else {
            return Ok(Tree {
                basis: Basis::Scan,
                root: None,
                processes: Vec::new(),
                cause,
            });
        };
        let (index, basis) = (&tracking.index, tracking.view().basis(target));
        let root = match target {
            Selector::Subtree(root) => Some(root),
            _ => None,
        };
        let members = target
            .mark()
            .into_iter()
            .flat_map(|mark| index.members(mark));
        let below = root.into_iter().flat_map(|root| index.subtree(root));
        let mut found: Vec<&Process> = below.chain(members).collect();
        // A wrapper above the root or the caller only mentions the command.
        let own_line = root
            .into_iter()
            .chain(caller.process(index).map(|process| process.id));
        let above: HashSet<ProcessId> = own_line
            .flat_map(|id| index.ancestors(id))
            .map(|ancestor| ancestor.id)
            .collect();
        let mut seen: HashSet<ProcessId> = found.iter().map(|process| process.id).collect();
        let adopted: HashSet<ProcessId> = wrappers
            .into_iter()
            .filter(|id| !seen.contains(id) && !above.contains(id))
            .collect();
        found.extend(
            adopted
                .iter()
                .flat_map(|&id| index.subtree(id))
                .filter(|process| seen.insert(process.id)),
        );
        let (excerpt, shared) = (
            Excerpt::of(&tracking, caller, found.into_iter()),
            SharedTracking::of(&tracking),
        );
        drop(tracking);

        let members = self
            .describe(&sight, excerpt)
            .await
            .into_iter()
            .map(|described| Member::new(described, &sight));
        let mut members: Vec<Member> = members
            .filter(|member| {
                let is_caller = params.hide_caller && member.id().pid == caller.pid;
                Some(member.id()) == root || !(is_caller || member.invocation.program() == "ps")
            })
            .collect();
        let cause = cause.or_else(|| {
            members
                .iter()
                .find_map(|member| member.described.fault.clone())
        });
        link(&shared.lock().await.index, &mut members);
        let root = members.iter().position(|member| Some(member.id()) == root);

        let candidates: Vec<Candidate> = members
            .iter()
            .map(|member| Candidate {
                invocation: &member.invocation,
                parent: member.parent,
                is_unclaimed_child: root.is_some()
                    && member.parent == root
                    && !member.is_claimed(&known),
            })
            .collect();
        let servers = mcp::name_all(&candidates, &params.mcp_servers);
        let processes = members.iter().map(|member| &member.described.process);
        let usage = self.facts.usage.read(Extent::LISTING, processes).await;
        let (config, now) = (self.config(), platform::uptime());
        let nodes = members
            .iter()
            .zip(servers)
            .zip(usage)
            .map(|((member, server), usage)| {
                let Described {
                    process,
                    fact,
                    info,
                    ..
                } = &member.described;
                Node {
                    pid: info.pid,
                    parent: None,
                    depth: 0,
                    uid: info.uid,
                    whereabouts: info.whereabouts.clone(),
                    started: info.started.clone(),
                    label: sight.label(process, fact.as_deref()),
                    assistant: fact
                        .as_ref()
                        .filter(|fact| !sight.hides(fact))
                        .and_then(|fact| fact.assistant(config.assistants())),
                    mcp_server: server,
                    adopted: member.parent.is_none() && adopted.contains(&process.id),
                    kept: target.keeps(process, BootTime::from_nanos(now)),
                    usage,
                }
            });
        let (root, processes) = arrange(nodes.collect(), &members, root);
        Ok(Tree {
            basis,
            root,
            processes,
            cause,
        })
    }

    /// The shell wrappers, anywhere that the caller may see, that run a known command. Also
    /// returns why there may be others.
    async fn wrappers_of(
        &self,
        sight: &Sight<'_>,
        known: &KnownCommands,
    ) -> (Vec<ProcessId>, Option<String>) {
        if known.is_empty() {
            return Default::default();
        }
        let (processes, cause) = self.all_for(sight.caller).await;
        let runs_one = |process: &Process, fact: &Fact| {
            if !sight.caller.sees(process, fact.details.uid) {
                return false;
            }
            let argv = sight.argv(fact);
            wrapped_command(&Invocation::new(&argv), &argv)
                .is_some_and(|command| known.claim(&command))
        };
        let facts = self.facts.try_of(&processes, FRESH).await;
        let cause = cause.or_else(|| facts.iter().find_map(fault_of).map(ToString::to_string));
        let wrappers = processes
            .iter()
            .zip(facts)
            .filter(|(process, fact)| fact.as_ref().is_ok_and(|fact| runs_one(process, fact)));
        (wrappers.map(|(process, _)| process.id).collect(), cause)
    }
}

fn check_limits(params: &TreeParams) -> Result<(), RpcError> {
    let texts = params
        .mcp_servers
        .iter()
        .flat_map(|server| server.command.iter().chain(&server.args));
    for (count, limit, what) in [
        (
            params.known_commands.len(),
            MAX_KNOWN_COMMANDS,
            "known commands",
        ),
        (params.mcp_servers.len(), MAX_SERVERS, "MCP servers"),
        (
            texts.flat_map(|text| text.split_whitespace()).count(),
            MAX_SERVER_WORDS,
            "words in the commands of its MCP servers",
        ),
    ] {
        if count > limit {
            return Err(RpcError::params(format!(
                "a request has at most {limit} {what}"
            )));
        }
    }
    Ok(())
}

impl Member {
    fn new(described: Described, sight: &Sight) -> Self {
        let invocation = described
            .fact
            .as_ref()
            .map(|fact| Invocation::new(&sight.argv(fact)));
        Self {
            invocation: invocation.unwrap_or_default(),
            described,
            parent: None,
        }
    }

    fn id(&self) -> ProcessId {
        self.described.process.id
    }

    fn is_claimed(&self, known: &KnownCommands) -> bool {
        known.claim(&self.invocation.words().join(" "))
    }
}

fn link(index: &Index, members: &mut [Member]) {
    let positions: HashMap<ProcessId, usize> = members.iter().map(Member::id).zip(0..).collect();
    for member in members {
        // The index has no ancestors for a process that has just exited.
        let ancestors = index.ancestors(member.id()).map(|ancestor| ancestor.id);
        member.parent = ancestors
            .chain([member.described.process.parent])
            .find_map(|id| positions.get(&id).copied());
    }
}

/// The root, and the rest depth first: siblings by memory, largest first, then by pid.
fn arrange(
    mut nodes: Vec<Node>,
    members: &[Member],
    root: Option<usize>,
) -> (Option<Node>, Vec<Node>) {
    let mut order: Vec<usize> = (0..nodes.len()).filter(|&at| Some(at) != root).collect();
    // Last first, for the stack below.
    order.sort_by_key(|&at| {
        (
            nodes[at].usage.as_ref().map(|usage| usage.memory_bytes),
            Reverse(nodes[at].pid),
        )
    });
    let mut children: HashMap<Option<usize>, Vec<usize>> = HashMap::default();
    for at in order {
        children
            .entry(members[at].parent.or(root))
            .or_default()
            .push(at);
    }
    let (mut arranged, mut pending) = (Vec::new(), children.remove(&root).unwrap_or_default());
    while let Some(at) = pending.pop() {
        let parent = members[at].parent.or(root).map(|parent| &nodes[parent]);
        (nodes[at].parent, nodes[at].depth) = (
            parent.map(|parent| parent.pid),
            parent.map_or(1, |parent| parent.depth + 1),
        );
        arranged.push(nodes[at].clone());
        pending.extend(children.remove(&Some(at)).unwrap_or_default());
    }
    (root.map(|root| nodes.swap_remove(root)), arranged)
}
