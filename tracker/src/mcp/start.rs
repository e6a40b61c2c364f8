//! The tools that bring a background job about.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::NameOrNumber;
use super::jobs::{stop_options, view};
use super::tools::Call;
use super::wait::{await_job, query};
use crate::background::notice::Attention;
use crate::background::program::{Program, Variables};
use crate::background::record::{OnEnd, Record};
use crate::background::spec::{Adoption, JobSpec, Work};
use crate::background::watch::Watch;
use crate::background::{self, WaitQuery};
use crate::config::parse_size;
use crate::model::JobLimits;

/// Checked by hand, since serde's errors would quote a value.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(inline)]
struct Environment(#[schemars(with = "BTreeMap<String, String>")] Value);

impl Environment {
    fn variables(self) -> Result<Variables> {
        let mut variables = Variables::default();
        let given = match self.0 {
            Value::Null => return Ok(variables),
            Value::Object(given) => given,
            _ => bail!("`env` is an object, such as {{\"PORT\": \"3000\"}}"),
        };
        for (name, value) in given {
            let text = match value {
                Value::String(text) => text,
                Value::Number(_) | Value::Bool(_) => value.to_string(),
                _ => bail!("each value in `env` is a string"),
            };
            variables.set(&name, text.into())?;
        }
        Ok(variables)
    }
}

/// Adds the arguments that wait for a job to be ready. With `#[serde(flatten)]`, errors would no
/// longer name a wrong argument, or list the known ones.
macro_rules! with_readiness {
    (pub struct $name:ident { $($own:tt)* }) => {
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($own)*
            /// Return only once a line holds this text, as `wait` does.
            wait_for: Option<String>,
            /// Read `wait_for` as a regular expression.
            #[serde(default)]
            regex: bool,
            /// Return only once a process of the job listens on this port: a number, or "any".
            wait_for_port: Option<NameOrNumber>,
            /// How long to wait for those: 30 by default.
            timeout_seconds: Option<f64>,
        }

        impl $name {
            fn readiness(&self) -> Result<WaitQuery> {
                let (pattern, port) = (self.wait_for.clone(), self.wait_for_port.as_ref());
                query(pattern, self.regex, port, self.timeout_seconds)
            }
        }
    };
}

with_readiness! {
    pub struct Start {
        /// A short name for later calls. No running job of yours may have it.
        name: String,
        /// A shell command line, or just the program if `args` is given.
        command: String,
        /// Run the program with these arguments, without a shell.
        args: Option<Vec<String>>,
        /// The working directory.
        #[serde(alias = "cwd")]
        dir: Option<String>,
        /// Variables to set. Their values are never stored or shown.
        #[serde(default)]
        env: Environment,
        /// Run it on a terminal. Its output is still logged as plain lines.
        #[serde(default)]
        pty: bool,
        /// End the job once its processes together have more memory than this, such as "2G".
        max_memory: Option<String>,
        /// End the job once it has more live processes than this.
        max_processes: Option<NonZeroU32>,
        /// Let the job outlive this server.
        #[serde(default)]
        keep: bool,
        /// Up to 20 patterns whose matches become notices.
        #[serde(default)]
        watches: Vec<Watch>,
        on_success: Option<Attention>,
        on_failure: Option<Attention>,
        on_kill: Option<Attention>,
    }
}

pub fn start(call: &Call, args: Start) -> Result<Value> {
    ensure!(!args.command.trim().is_empty(), "the command is empty");
    let query = args.readiness()?;
    let is_command_line = || {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let dir = Path::new(args.dir.as_deref().unwrap_or("."));
        let mut places = std::env::split_paths(&path).chain([dir.into()]);
        args.command.contains(' ') && !places.any(|place| place.join(&args.command).exists())
    };
    ensure!(
        args.args.is_none() || !is_command_line(),
        "with `args`, `command` is only the program: move the other words to `args`, or leave `args` out"
    );
    let argv = match args.args {
        Some(arguments) => [vec![args.command], arguments].concat(),
        None => vec![shell().into(), "-c".into(), args.command],
    };
    let memory_bytes = args.max_memory.as_deref().map(parse_size).transpose();
    let program = Program {
        argv: argv.into_iter().map(OsString::from).collect(),
        env: args.env.variables()?,
        pty: args.pty,
        limits: JobLimits {
            memory_bytes: memory_bytes.map_err(|error| anyhow!("`max_memory`: {error}"))?,
            processes: args.max_processes.map(NonZeroU32::get),
        },
    };
    let on_end = OnEnd {
        on_success: args.on_success.unwrap_or(OnEnd::DEFAULT.on_success),
        on_failure: args.on_failure.unwrap_or(OnEnd::DEFAULT.on_failure),
        on_kill: args.on_kill.unwrap_or(OnEnd::DEFAULT.on_kill),
    };
    let job = call.session.start(JobSpec {
        dir: args.dir.map(Into::into),
        keep: args.keep,
        on_end,
        watches: args.watches,
        ..JobSpec::new(args.name, Work::Command(program))
    })?;
    when_ready(call, &job, &query)
}

fn when_ready(call: &Call, job: &Record, query: &WaitQuery) -> Result<Value> {
    match query.is_for_the_end() {
        true => Ok(json!({"job": view(job)})),
        false => await_job(call, &job.id, query),
    }
}

/// Assistants write for bash, whatever the user's own shell is.
fn shell() -> &'static str {
    let path = std::env::var_os("PATH").unwrap_or_default();
    if std::env::split_paths(&path).any(|dir| dir.join("bash").is_file()) {
        "bash"
    } else {
        "/bin/sh"
    }
}

with_readiness! {
    pub struct Restart {
        name: String,
        /// Variables to add or change.
        #[serde(default)]
        env: Environment,
        /// Give it a terminal, if it had none.
        #[serde(default)]
        pty: bool,
        /// How long the old processes get between TERM and KILL: 5 by default.
        grace_seconds: Option<f64>,
    }
}

pub fn restart(call: &Call, args: Restart) -> Result<Value> {
    let query = args.readiness()?;
    let restart = background::Restart {
        stop: stop_options(args.grace_seconds, false)?,
        env: args.env.variables()?,
        pty: args.pty,
    };
    when_ready(call, &call.session.restart(&args.name, &restart)?, &query)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Adopt {
    /// A short name for later calls.
    name: String,
    pid: u32,
    /// Let the job outlive this server.
    #[serde(default)]
    keep: bool,
}

pub fn adopt(call: &Call, Adopt { name, pid, keep }: Adopt) -> Result<Value> {
    let spec = JobSpec::new(
        name,
        Work::Adopted(Adoption {
            pid,
            ..Adoption::default()
        }),
    );
    Ok(json!({"job": view(&call.session.start(JobSpec { keep, ..spec })?)}))
}
