//! How a command's result gets to stdout: as JSON, or as text.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use serde::Serialize;

pub use crate::client::say;
use crate::client::{self, Backend};
use crate::protocol::Method;

/// Nobody reads stdout any more, which is no failure.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub struct Closed;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long, display_order = 99)]
    pub json: bool,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Redaction {
    /// Show tokens and passwords in command lines
    #[arg(long, display_order = 98)]
    pub no_redact: bool,
}

impl Format {
    /// Prints `result` as JSON or as `text`. A closed pipe must not change the exit status.
    pub fn print<T: Serialize + ?Sized>(
        self,
        result: &T,
        text: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        let text = if self.json {
            serde_json::to_string(result)?
        } else {
            text(result)
        };
        print(&text).or_else(|error| {
            if error.is::<Closed>() {
                Ok(())
            } else {
                Err(error)
            }
        })
    }

    /// Calls a method and prints its result.
    pub fn report<M: Method>(
        self,
        backend: &mut Backend,
        params: &M,
        text: impl FnOnce(&M::Result) -> String,
    ) -> Result<M::Result> {
        let raw = backend.call_raw(params)?;
        let result = client::parse::<M>(&raw)?;
        self.print(&raw, |_| text(&result))?;
        Ok(result)
    }
}

/// Prints lines that are already escaped.
pub fn print(text: &str) -> Result<()> {
    match writeln!(std::io::stdout().lock(), "{}", text.trim_end()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("cannot write to stdout"),
    }
}
