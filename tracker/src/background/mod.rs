//! Supervised background jobs. Everything here runs as the user, never in the daemon.
//!
//! A [`Client`] forks one [`supervisor`] for each job. The supervisor alone writes the job's
//! record, logs and notices to the [`store`]. Clients read those files directly, so a job can be
//! listed, read and waited for whatever becomes of its supervisor, and use the [`control`] socket
//! only to change something. [`members`] does the reaping, and [`scope`] says whose a name is.

pub mod adoption;
mod attach;
mod cleanup;
mod client;
mod control;
mod follow;
mod input;
mod job;
mod lines;
pub mod log;
mod lookup;
mod matcher;
mod members;
pub mod notice;
mod output;
mod ports;
mod process;
pub mod program;
mod queue;
pub mod record;
mod restart;
mod rules;
mod scope;
mod signal;
pub mod spec;
mod stop;
mod store;
pub mod supervisor;
mod terminal;
mod text;
mod transcript;
mod wait;
pub mod watch;

use std::time::Duration;

pub use attach::Attachment;
pub use client::Client;
pub use lookup::Listed;
pub use output::OutputQuery;
pub use ports::Port;
pub use restart::Restart;
pub use scope::Standing;
pub use signal::NamedSignal;
pub use stop::StopOptions;
pub use wait::{Awaited, WaitOutcome, WaitQuery};

/// For a job or a session.
fn fresh_id() -> anyhow::Result<String> {
    Ok(format!("{:016x}", crate::source::random_secret()?[0]))
}

/// A request that cannot be met as it was made, unlike a failure on the way.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

impl Refused {
    pub fn new(why: impl Into<String>) -> Self {
        Self(why.into())
    }
}

/// Paces a loop that polls files: quick at first, and ten times a second once nothing happens.
#[derive(Default)]
pub struct Pace(Duration);

impl Pace {
    pub fn pause(&mut self) {
        std::thread::sleep(self.next_pause());
    }

    pub fn next_pause(&mut self) -> Duration {
        self.0 = (self.0 * 3 / 2).clamp(Duration::from_millis(1), Duration::from_millis(100));
        self.0
    }
}

#[cfg(test)]
fn same_cases_each_run() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}
