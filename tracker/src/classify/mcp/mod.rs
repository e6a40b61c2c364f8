//! Names the MCP servers among a tree's processes.

pub mod config;
#[cfg(test)]
mod tests;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::invocation::{
    Invocation, Target, file_name, package_of, without_extension, without_version,
};

/// What servers usually run under. `npx` and `uvx` turn into the last two once they are running.
const RUNTIMES: &[&str] = &[
    "node",
    "python",
    "deno",
    "bun",
    "npx",
    "uvx",
    "npm exec",
    "uv tool uvx",
];

/// `${NAME}`, and opencode's `{env:NAME}` and `{file:PATH}`.
const VARIABLE_OPENERS: &[&str] = &["${", "{env:", "{file:"];

/// How far below its launcher a server's program can be.
const LAUNCHER_DEPTH: usize = 4;

/// A server that the caller has configured.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    pub name: String,
    /// Absent for a server that has only a URL, and so no process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(default)]
    pub args: Vec<String>,
    /// Only `false` means that it is not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connected: Option<bool>,
}

/// A process that may be a server.
pub struct Candidate<'a> {
    pub invocation: &'a Invocation,
    /// The position of its nearest ancestor among the candidates.
    pub parent: Option<usize>,
    /// A direct child of the tree's root that no known command claims.
    pub is_unclaimed_child: bool,
}

/// The server's name, if it is one, for each candidate.
pub fn name_all(candidates: &[Candidate], servers: &[Server]) -> Vec<Option<String>> {
    let servers: Vec<_> = servers
        .iter()
        .filter(|server| server.command.is_some())
        .collect();
    let mut matched: Vec<Option<usize>> = candidates
        .iter()
        .map(|candidate| {
            let words: Vec<_> = candidate
                .invocation
                .words()
                .iter()
                .flat_map(|word| word.split_whitespace())
                .collect();
            // Several projects can each have a server of one name.
            let mut matching = (0..servers.len()).filter(|&server| servers[server].matches(&words));
            let first = matching.next()?;
            matching
                .all(|other| servers[other].name == servers[first].name)
                .then_some(first)
        })
        .collect();

    let taken = HashSet::from_iter(
        matched
            .iter()
            .flatten()
            .map(|&server| &servers[server].name),
    );
    let unmatched_server = only((0..servers.len()).filter(|&server| {
        servers[server].connected != Some(false) && !taken.contains(&servers[server].name)
    }));
    let unmatched_child = only(candidates.iter().zip(&mut matched).filter(
        |(candidate, server)| {
            server.is_none()
                && candidate.is_unclaimed_child
                && RUNTIMES
                    .iter()
                    .any(|runtime| candidate.invocation.calls(runtime))
        },
    ));
    if let Some((_, server)) = unmatched_child {
        *server = unmatched_server;
    }

    let by_package: Vec<_> = candidates
        .iter()
        .map(|candidate| name_by_package(candidate.invocation))
        .collect();
    let name = |at: usize| {
        // The program that a launcher such as `npm exec` starts is the launcher's server.
        let launchers =
            std::iter::successors(candidates[at].parent, |&above| candidates[above].parent)
                .take(LAUNCHER_DEPTH)
                .filter(|&above| by_package[at].is_some() && by_package[above] == by_package[at]);
        let server = std::iter::once(at)
            .chain(launchers)
            .find_map(|at| matched[at]);
        server
            .map(|server| servers[server].shown_name())
            .or(by_package[at])
            .map(String::from)
    };
    (0..candidates.len()).map(name).collect()
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

impl Server {
    fn shown_name(&self) -> &str {
        let in_plugin = self
            .name
            .strip_prefix("plugin:")
            .and_then(|rest| rest.split_once(':'));
        in_plugin.map_or(&self.name, |(_, name)| name)
    }

    fn matches(&self, words: &[&str]) -> bool {
        let arguments = match self
            .args
            .iter()
            .position(|argument| !argument.starts_with('-'))
        {
            Some(first) => &self.args[first..],
            None => self.command.as_slice(),
        };
        // The client has replaced each variable, so only the text after one is known.
        let has_variable = |text: &str| VARIABLE_OPENERS.iter().any(|opener| text.contains(opener));
        let mut expected = arguments
            .iter()
            .flat_map(|argument| argument.split_whitespace())
            .map(|word| match word.rsplit_once('}') {
                Some((head, tail)) if has_variable(head) => tail.trim_start_matches('/'),
                _ => word,
            })
            .filter(|word| !word.is_empty())
            .peekable();
        expected.peek().is_some()
            && expected.all(|expected| {
                words.iter().any(|word| {
                    is_or_leads_to(word, expected)
                        || is_or_leads_to(without_version(word), expected)
                })
            })
    }
}

/// Whole words only, so that `server-git` does not match `server-github`.
fn is_or_leads_to(word: &str, expected: &str) -> bool {
    word.strip_suffix(expected)
        .is_some_and(|directory| directory.is_empty() || directory.ends_with('/'))
}

/// The name that the package, script or program gives away.
fn name_by_package(invocation: &Invocation) -> Option<&str> {
    if invocation.is_shell() {
        return None;
    }
    match invocation.target()? {
        Target::Package(package) => name_in_package(without_extension(package)),
        Target::File(path) => package_of(path)
            .and_then(name_in_package)
            .or_else(|| name_in_package(without_extension(file_name(path)))),
    }
}

fn name_in_package(package: &str) -> Option<&str> {
    let (scope, name) = match package
        .strip_prefix('@')
        .and_then(|rest| rest.split_once('/'))
    {
        Some((scope, name)) => (Some(scope), name),
        None => (None, package),
    };
    if scope == Some("modelcontextprotocol") {
        return name.strip_prefix("server-");
    }
    let affixes = ["mcp-server", "mcp_server", "server-mcp", "mcp"];
    if affixes.contains(&name) {
        return scope;
    }
    let stripped = affixes.iter().find_map(|affix| {
        let after = name
            .strip_prefix(affix)
            .and_then(|rest| rest.strip_prefix(['-', '_']));
        after.or_else(|| name.strip_suffix(affix)?.strip_suffix(['-', '_']))
    })?;
    Some(stripped.trim_end_matches("-server")).filter(|name| !name.is_empty())
}
