//! `tracker bg wait`, and the wait that ends a start.

use std::io::{self, Write};

use anyhow::Result;

use super::{Bg, describe, status_of};
use crate::background::{Awaited, WaitOutcome, WaitQuery};
use crate::classify::escape::printable;
use crate::cli::exit;
use crate::cli::output::{Format, say};
use crate::cli::text::list;

/// The job ended before its line or port came.
const NOT_MATCHED: u8 = 1;
const TIMED_OUT: u8 = 124;

impl Bg {
    pub(super) fn wait(&self, name: &str, query: &WaitQuery) -> Result<u8> {
        let awaited = self.client.wait(name, query, || true)?;
        let (status, text) = conclusion(&awaited, query);
        Format { json: self.json }.print(&awaited, |_| printable(&text).into())?;
        // On stderr, so that stdout stays the one line that scripts read.
        if status != exit::SUCCESS && !self.json && !awaited.lines.is_empty() {
            say(format_args!("the last output of {}:", awaited.job.name));
            for line in &awaited.lines {
                let _ = writeln!(io::stderr(), "  {}", line.text);
            }
        }
        if awaited.may_need_terminal {
            say(format_args!(
                "{} has printed nothing. Many programs hold back their output unless they have a terminal: start or restart it with --pty",
                awaited.job.name
            ));
        }
        Ok(status)
    }
}

fn conclusion(awaited: &Awaited, query: &WaitQuery) -> (u8, String) {
    let (name, state) = (&awaited.job.name, describe(&awaited.job));
    let missing_port = query.port.filter(|_| awaited.port.is_none());
    match (awaited.outcome, missing_port) {
        (WaitOutcome::Matched, _) => {
            let text = match (&awaited.line, awaited.port) {
                (Some(line), _) => line.text.replace('\t', " "),
                (None, port) => format!("{name} listens on port {}", port.unwrap_or_default()),
            };
            (exit::SUCCESS, text)
        }
        (WaitOutcome::Timeout, None) => (TIMED_OUT, format!("timed out; {state}")),
        (WaitOutcome::Timeout, Some(port)) => {
            let others = match &awaited.ports[..] {
                [] => String::new(),
                ports => format!(", and listens on {}", list(ports)),
            };
            (
                TIMED_OUT,
                format!("timed out waiting for {port}; {state}{others}"),
            )
        }
        (WaitOutcome::Ended, _) if query.is_for_the_end() => (status_of(&awaited.job), state),
        (WaitOutcome::Ended, None) => (NOT_MATCHED, format!("no line matched; {state}")),
        (WaitOutcome::Ended, Some(port)) => {
            (NOT_MATCHED, format!("not listening on {port}; {state}"))
        }
    }
}
