//! All that a new job is made from.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::log::PerStream;
use super::program::Program;
use super::record::{Exit, OnEnd};
use super::scope::Scope;
use super::watch::Watch;

/// Sent on the supervisor's stdin as a line of JSON, followed by the earlier output.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: String,
    /// The client fills it in.
    pub scope: Scope,
    pub dir: Option<OsString>,
    pub keep: bool,
    /// The job is stopped when this process exits.
    pub ends_with: Option<u32>,
    pub inbox: Option<String>,
    pub on_end: OnEnd,
    pub watches: Vec<Watch>,
    pub work: Work,
}

impl JobSpec {
    pub fn new(name: String, work: Work) -> Self {
        Self {
            name,
            scope: Scope::default(),
            dir: None,
            keep: false,
            ends_with: None,
            inbox: None,
            on_end: OnEnd::DEFAULT,
            watches: Vec::new(),
            work,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Work {
    Command(Program),
    Adopted(Adoption),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Adoption {
    pub pid: u32,
    pub command: Option<String>,
    pub started: Option<SystemTime>,
    /// Given by a parent that has collected the process already. Its pid then means nothing.
    pub exit: Option<Exit>,
    /// Descriptors that the supervisor inherits, from `adoption::inheritable`.
    pub stdin: Option<RawFd>,
    pub output: PerStream<Option<RawFd>>,
    #[serde(skip)]
    pub earlier: PerStream<Vec<u8>>,
}
