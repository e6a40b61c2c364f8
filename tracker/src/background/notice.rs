//! Notices: what a job tells its caller, and how soon. The [`queue`](super::queue) stores them.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::log::Stream;
use super::queue::MOST_NOTICES;
use super::record::{EndReason, Record, Status, timestamp};
use super::scope::Scope;

const VERSION: u32 = 1;

/// How soon a notice should reach its reader.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[schemars(
    inline,
    description = "turn: wake the caller now; context: hold for its next prompt"
)]
pub enum Attention {
    Ignore,
    Context,
    #[default]
    Turn,
}

impl Attention {
    pub fn at_least_context(self) -> Self {
        self.max(Self::Context)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ignore => "ignore",
            Self::Context => "context",
            Self::Turn => "turn",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    End {
        status: Status,
        reason: Option<EndReason>,
        exit_code: Option<i32>,
        signal: Option<i32>,
    },
    Match {
        pattern: String,
        stream: Stream,
        line: String,
    },
    HeldBack {
        count: u64,
    },
    LogError {
        error: String,
    },
    Dropped {
        count: u64,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Notice {
    version: u32,
    pub time: String,
    pub attention: Attention,
    /// The job's name and id. Only a `dropped` notice has none.
    pub name: Option<String>,
    pub id: Option<String>,
    pub inbox: Option<String>,
    #[serde(flatten)]
    pub scope: Scope,
    pub message: String,
    #[serde(flatten)]
    pub event: Event,
}

impl Notice {
    pub fn new(job: Option<&Record>, attention: Attention, event: Event) -> Self {
        let message = match &event {
            Event::End { .. } => job.map(Record::summary).unwrap_or_default(),
            Event::Match {
                pattern,
                stream,
                line,
            } => format!("`{pattern}` matched on {}: {line}", stream.name()),
            Event::HeldBack { count } => format!("{count} more matches were held back"),
            Event::LogError { error } => format!("output is being lost: {error}"),
            Event::Dropped { count } => {
                format!("{count} older notices were dropped: the queue holds {MOST_NOTICES}")
            }
        };
        Self {
            version: VERSION,
            time: timestamp(SystemTime::now()),
            attention,
            name: job.map(|job| job.name.clone()),
            id: job.map(|job| job.id.clone()),
            inbox: job.and_then(|job| job.inbox.clone()),
            scope: job.map(|job| job.scope.clone()).unwrap_or_default(),
            message,
            event,
        }
    }

    pub(super) fn is_of_this_version(&self) -> bool {
        self.version == VERSION
    }

    /// The notice for a job that has ended, unless that end is to be ignored.
    pub fn of_end(job: &Record) -> Option<Self> {
        let Record {
            status,
            reason,
            exit_code,
            signal,
            ..
        } = *job;
        let attention = job.attention_at_end();
        let event = Event::End {
            status,
            reason,
            exit_code,
            signal,
        };
        (attention != Attention::Ignore).then(|| Self::new(Some(job), attention, event))
    }
}
