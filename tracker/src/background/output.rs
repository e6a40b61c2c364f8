//! Reading the last lines of a job's output.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use super::Client;
use super::job::Job;
use super::log::{Cursor, Log, Streams, Tail, TailQuery};
use super::lookup::Access;
use super::matcher::Matcher;
use super::record::{Record, Status};

#[derive(Default)]
pub struct OutputQuery {
    pub streams: Streams,
    pub lines: usize,
    pub filter: Option<String>,
    pub regex: bool,
    pub after: Cursor,
}

impl OutputQuery {
    pub(super) fn matcher(&self) -> Result<Option<Matcher>> {
        Matcher::optional(self.filter.as_deref(), self.regex)
    }

    pub(super) fn tail(&self, job: &Job, whole_lines: bool) -> Result<Tail> {
        let query = TailQuery {
            streams: self.streams,
            lines: self.lines,
            after: self.after,
            whole_lines,
        };
        Ok(open_log(&job.dir)?.tail(&query, self.matcher()?.as_mut())?)
    }
}

#[derive(Serialize)]
pub struct Output {
    pub name: String,
    pub status: Status,
    pub log_error: Option<String>,
    #[serde(flatten)]
    pub tail: Tail,
}

pub(super) fn open_log(dir: &Path) -> Result<Log> {
    Log::open(dir).with_context(|| format!("cannot read the logs in {}", dir.display()))
}

impl Client {
    pub fn output(&self, name: &str, query: &OutputQuery) -> Result<Output> {
        let job = self.find(name, Access::Read)?;
        let tail = query.tail(&job, false)?;
        let Record {
            name,
            status,
            log_error,
            ..
        } = job.record;
        Ok(Output {
            name,
            status,
            log_error,
            tail,
        })
    }
}
