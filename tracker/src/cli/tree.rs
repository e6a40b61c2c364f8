//! `tracker tree`

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::output::{Format, Redaction};
use super::text::{Column, Cut, Page, Table, columns};
use super::users::User;
use super::{Global, UsageError, exit_for_gap, tmux};
use crate::classify::mcp::{Server, config};
use crate::protocol::{JobName, Node, Tree, TreeParams};

const MAX_CONFIG_BYTES: u64 = 16 << 20;
/// Deeper processes are indented no further.
const MAX_INDENT: usize = 32;
/// The columns of a page that allow one level of it.
const WIDTH_PER_INDENT: usize = 10;

#[derive(Clone)]
enum Root {
    Process(u32),
    /// A tmux pane, as `%3`.
    Pane(String),
}

impl std::str::FromStr for Root {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            Ok(pid) => Ok(Self::Process(pid)),
            Err(_) if text.starts_with('%') => Ok(Self::Pane(text.into())),
            Err(_) => Err("give a pid, or a tmux pane such as %3"),
        }
    }
}

impl Root {
    fn pid(&self) -> Result<u32> {
        match self {
            Self::Process(pid) => Ok(*pid),
            Self::Pane(id) => {
                let pane = tmux::panes()?.into_iter().find(|pane| pane.id == *id);
                let missing = || UsageError(format!("your tmux server has no live pane {id}"));
                Ok(pane.and_then(|pane| pane.pid).ok_or_else(missing)?)
            }
        }
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").args(["root", "job", "marker"]).required(true))]
pub struct Args {
    /// The process at the top of the tree, or a tmux pane such as %3
    #[arg(value_name = "PID|PANE")]
    root: Option<Root>,
    /// The processes of the job that has this id
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// The processes of the job that has this mark
    #[arg(long, value_name = "NAME=VALUE")]
    marker: Option<JobName>,
    /// Whose job is meant (root only)
    #[arg(
        long,
        visible_alias = "uid",
        value_name = "NAME",
        conflicts_with = "root"
    )]
    user: Option<User>,
    /// Name MCP servers as this file does: .mcp.json, ~/.claude.json, Codex's config.toml or opencode.json
    #[arg(long, value_name = "FILE")]
    mcp_config: Vec<PathBuf>,
    /// Add the shell wrappers outside the tree that run this command
    #[arg(long, value_name = "COMMAND")]
    known_command: Vec<String>,
    #[command(flatten)]
    redaction: Redaction,
    #[command(flatten)]
    format: Format,
}

pub fn run(global: &Global, args: Args) -> Result<u8> {
    let mut mcp_servers: Vec<Server> = Vec::new();
    for path in &args.mcp_config {
        let servers = read_servers(path)
            .map_err(|error| UsageError(format!("{}: {error:#}", path.display())))?;
        // A later file overrides an earlier one.
        mcp_servers.retain(|earlier| servers.iter().all(|server| server.name != earlier.name));
        mcp_servers.extend(servers);
    }
    let params = TreeParams {
        pid: args.root.as_ref().map(Root::pid).transpose()?,
        job: args.job,
        marker: args.marker,
        uid: args.user.map(|user| user.0),
        known_commands: args.known_command,
        mcp_servers,
        hide_caller: true,
        unredacted: args.redaction.no_redact,
    };
    let tree = global
        .backend_warning("a process that detached can be missed")?
        .call(&params)?;
    let missing = match (params.pid, &params.marker, &params.job) {
        (Some(pid), ..) => tree.root.is_none().then(|| format!("has pid {pid}")),
        _ if !tree.processes.is_empty() || tree.cause.is_some() => None,
        (_, Some(mark), _) => Some(format!("is in the job {mark}")),
        (.., id) => id.as_ref().map(|id| format!("is in the job {id}")),
    };
    if let Some(missing) = missing {
        return Err(UsageError(format!("no process that you may see {missing}")).into());
    }
    args.format
        .print(&tree, |tree| text(&Page::stdout(), tree))?;
    Ok(exit_for_gap(tree.cause.as_deref()))
}

fn read_servers(path: &Path) -> Result<Vec<Server>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_CONFIG_BYTES + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_CONFIG_BYTES,
        "an MCP configuration has at most 16 MiB"
    );
    config::parse(&bytes)
}

pub fn text(page: &Page, tree: &Tree) -> String {
    let deepest = page
        .width
        .map_or(MAX_INDENT, |width| width / WIDTH_PER_INDENT);
    let rows = with_branches(tree, deepest.min(MAX_INDENT));
    let user = columns::user(
        page,
        rows.iter().map(|(node, _)| node.uid),
        columns::USER.optional(4),
    );
    Table::new(&rows)
        .column(columns::PID, |(node, _)| node.pid.to_string())
        .column(user, |(node, _)| page.user(node.uid))
        .column(columns::AGE.optional(2), |(node, _)| {
            page.age(&node.started)
        })
        .column(columns::MEMORY, |(node, _)| columns::memory(&node.usage))
        .column(columns::SWAP.optional(3), |(node, _)| {
            columns::swap(&node.usage)
        })
        .column(columns::CPU.optional(5), |(node, _)| {
            columns::cpu(&node.usage)
        })
        .column(columns::PORTS.optional(1), |(node, _)| {
            columns::ports(&node.usage)
        })
        .column(columns::DIRECTORY.optional(6), |(node, _)| {
            node.whereabouts.directory.clone()
        })
        .column(
            Column::COMMAND.elided(Cut::Command, 40),
            |(node, branches)| format!("{branches}{}{}", tags(node), node.label),
        )
        .render(page)
}

/// Each process, with the lines that lead to it.
fn with_branches(tree: &Tree, deepest: usize) -> Vec<(&Node, String)> {
    // The tree of a job has no root, so its first level has no branches.
    let top = usize::from(tree.root.is_none());
    // From the bottom up: whether a later sibling follows, at each level.
    let mut continues = Vec::new();
    let mut rows: Vec<_> = tree
        .root
        .iter()
        .chain(&tree.processes)
        .rev()
        .map(|node| {
            let level = node.depth.saturating_sub(top).min(deepest);
            continues.resize(level, false);
            let mut branches = String::new();
            if let Some((own, above)) = continues.split_last_mut() {
                branches.extend(
                    above
                        .iter()
                        .map(|&continues| if continues { "│  " } else { "   " }),
                );
                branches += if std::mem::replace(own, true) {
                    "├─ "
                } else {
                    "└─ "
                };
            }
            (node, branches)
        })
        .collect();
    rows.reverse();
    rows
}

fn tags(node: &Node) -> String {
    let assistant = node
        .assistant
        .as_ref()
        .map(|name| format!("assistant {name}"));
    let server = node.mcp_server.as_ref().map(|name| format!("mcp {name}"));
    let tags = [
        assistant,
        server,
        node.adopted.then(|| "adopted".into()),
        node.kept.then(|| "kept".into()),
    ];
    tags.into_iter()
        .flatten()
        .map(|tag| format!("[{tag}] "))
        .collect()
}
