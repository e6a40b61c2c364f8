//! What a job runs, and the part of that which may be stored.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Refused;
use super::process::{HeldProcess, Identity};
use super::record::Record;
use crate::classify::redact::HIDDEN;
use crate::config::{JOB_MARKER, KEEP_VARIABLE};
use crate::launch::{cannot_run, shown_command};
use crate::model::JobLimits;

const MOST_VARIABLES: usize = 256;
const LONGEST_NAME: usize = 255;
/// Of all names and values together. Linux takes no single variable that is longer.
const MOST_BYTES: usize = 128 << 10;

/// It can hold secrets, so it is never written to a file, and has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    /// Never empty.
    pub argv: Vec<OsString>,
    pub env: Variables,
    pub pty: bool,
    pub limits: JobLimits,
}

impl Program {
    /// The whole message for the error of its spawn.
    pub(super) fn explain(&self, error: &io::Error) -> String {
        let (message, shown) = (cannot_run(&self.argv, error), shown_command(&self.argv));
        let is_in_the_shells_language = |c: char| "|&;<>()$`\\\"'*?[#~\n".contains(c);
        let line = match &self.argv[..] {
            [only] if !Path::new(only).exists() => only.to_string_lossy(),
            _ => return message,
        };
        let is_assignment = line
            .split(' ')
            .next()
            .is_some_and(|word| word.contains('='));
        let form =
            if line.contains(is_in_the_shells_language) || is_assignment && line.contains(' ') {
                let shown = if is_assignment { "..." } else { &shown };
                format!(
                    "For a shell, write `-- sh -c '{}'`",
                    shown.replace('\'', r"'\''")
                )
            } else if line.trim().contains(char::is_whitespace) {
                format!("Leave out the quotes: `-- {shown}`")
            } else {
                return message;
            };
        format!("{message}. The whole command was given as one word. {form}")
    }
}

/// What a job's environment has beyond that of its starter.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Variables(BTreeMap<String, OsString>);

impl Variables {
    /// From words that are `NAME=VALUE`, or `NAME` for the value that this process has.
    pub fn parse(words: &[OsString]) -> Result<Self> {
        let mut variables = Self::default();
        for word in words {
            let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=');
            let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
            check_name(&name)?;
            let given = parts.next().map(|value| OsStr::from_bytes(value).into());
            // The word may be a value that has lost its name, so the error does not quote it.
            let value = given.or_else(|| std::env::var_os(&*name)).ok_or_else(|| {
                Refused::new("--env takes NAME=VALUE, or the NAME of a variable that is set")
            })?;
            variables.set(&name, value)?;
        }
        Ok(variables)
    }

    pub fn set(&mut self, name: &str, value: OsString) -> Result<()> {
        check_name(name)?;
        ensure!(
            !value.as_bytes().contains(&0),
            Refused::new(format!("the value of {name} holds a NUL byte"))
        );
        self.0.insert(name.into(), value);
        let bytes = self.iter().map(|(name, value)| name.len() + value.len());
        ensure!(
            self.0.len() <= MOST_VARIABLES && bytes.sum::<usize>() <= MOST_BYTES,
            Refused::new(format!(
                "a job is given at most {MOST_VARIABLES} variables, of {} KiB in all",
                MOST_BYTES >> 10
            ))
        );
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &OsString)> {
        self.0.iter()
    }
}

fn check_name(name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    ensure!(
        (1..=LONGEST_NAME).contains(&name.len()) && name.bytes().all(is_allowed),
        Refused::new(format!(
            "a variable's name has 1 to {LONGEST_NAME} letters, digits, `_`, `.` or `-`"
        ))
    );
    ensure!(
        name != JOB_MARKER,
        Refused::new(format!(
            "{JOB_MARKER} is the job's own mark, and cannot be set"
        ))
    );
    ensure!(
        name != KEEP_VARIABLE,
        Refused::new(format!(
            "{KEEP_VARIABLE} cannot be set for a whole job: use --keep (`keep` in MCP)"
        ))
    );
    Ok(())
}

/// What a record keeps, so that a job can be restarted once its supervisor has gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipe {
    /// `None` unless the record's `command` and `dir` show all of theirs, so no secret is stored.
    argv: Option<Vec<String>>,
    /// The names of the variables that it was given.
    env: Vec<String>,
    ends_with: Option<(u32, Identity)>,
}

impl Recipe {
    pub(super) fn new(
        program: &Program,
        dir: &Path,
        ends_with: Option<&HeldProcess>,
    ) -> Result<Self> {
        let words = program
            .argv
            .iter()
            .map(|word| word.to_str().map(String::from));
        let argv: Option<Vec<_>> = words.collect();
        let is_shown_whole = |argv: &Vec<String>| {
            argv.join(" ") == shown_command(&program.argv) && dir.to_str().is_some()
        };
        let identify = |process: &HeldProcess| anyhow::Ok((process.id.pid, process.identity()?));
        Ok(Self {
            argv: argv.filter(is_shown_whole),
            env: program.env.0.keys().cloned().collect(),
            ends_with: ends_with.map(identify).transpose()?,
        })
    }

    /// The program, if `given` makes up for what was not stored.
    pub(super) fn program(&self, job: &Record, given: &Variables) -> Result<Program, Refused> {
        let argv = self.argv.as_ref().filter(|argv| !argv.is_empty()).ok_or_else(|| {
            Refused::new(format!(
                "its command was not stored, since it holds a secret (shown as {HIDDEN}), is very long, or is not UTF-8: use `start`"
            ))
        })?;
        let missing = self.env.iter().filter(|name| !given.0.contains_key(*name));
        let missing = Vec::from_iter(missing.map(String::as_str)).join(", ");
        if !missing.is_empty() {
            return Err(Refused::new(format!(
                "the values of its variables are never stored, so give these again with --env (`env` in MCP): {missing}"
            )));
        }
        Ok(Program {
            argv: argv.iter().map(Into::into).collect(),
            env: Variables::default(),
            pty: job.pty,
            limits: job.limits,
        })
    }

    /// The pid of the process that the job was to end with, if that still runs.
    pub(super) fn ends_with(&self) -> Result<Option<u32>> {
        let Some((pid, identity)) = &self.ends_with else {
            return Ok(None);
        };
        Ok(HeldProcess::reopen(*pid, identity)?.map(|_| *pid))
    }
}
