//! `processes.tree`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Basis, JobName, Whereabouts, is_default, method};
use crate::classify::mcp::Server;
use crate::source::Usage;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TreeParams {
    /// Exactly one of `pid`, `marker` and `job`.
    #[serde(skip_serializing_if = "is_default")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub marker: Option<JobName>,
    #[serde(skip_serializing_if = "is_default")]
    pub job: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub uid: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub known_commands: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub mcp_servers: Vec<Server>,
    #[serde(skip_serializing_if = "is_default")]
    pub hide_caller: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub unredacted: bool,
}
method!(TreeParams, "processes.tree", Tree);

/// Flat, because JSON parsers limit nesting and process trees do not.
#[derive(Serialize, Deserialize)]
pub struct Tree {
    pub basis: Basis,
    /// `None` if it is gone, and for a job.
    pub root: Option<Node>,
    /// Each followed by its own descendants.
    pub processes: Vec<Node>,
    /// Why processes may be missing.
    #[serde(skip_serializing_if = "is_default")]
    pub cause: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Node {
    pub pid: u32,
    /// The node above it: its nearest ancestor by birth in the tree, or else the root.
    pub parent: Option<u32>,
    /// 0 for the root.
    pub depth: usize,
    pub uid: u32,
    #[serde(flatten)]
    pub whereabouts: Whereabouts,
    pub started: String,
    pub label: Arc<str>,
    #[serde(skip_serializing_if = "is_default")]
    pub assistant: Option<Arc<str>>,
    #[serde(skip_serializing_if = "is_default")]
    pub mcp_server: Option<String>,
    /// Here for a known command, not by birth.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: bool,
    /// From the job, or in the tree of a pid from any job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept: bool,
    #[serde(flatten)]
    pub usage: Option<Usage>,
}
