//! The core: everything that decides who is signalled, when, and what the verdict is.
//!
//! It does no I/O and reads no clock. Each machine here is a function from a [`View`] and the
//! [`Evidence`] so far to a [`Step`]: its result, or the [`Action`] that it needs first. The driver
//! performs the action and calls it again.
//!
//! Never signal the wrong process; never call a job clean without knowing. Where the two meet, the
//! process is left alone and the outcome is `unknown`.

mod dependents;
mod evidence;
mod group;
mod launcher;
pub mod leaks;
mod machine;
mod members;
mod owner;
mod plan;
mod protection;
mod request;
pub mod schedule;
mod settle;
mod signals;
mod survey;
mod upward;
mod view;

use std::time::Duration;

use tracker_common::ProcessId;

use crate::model::BootTime;
pub use evidence::{Evidence, Portrait, Program, Questions};
pub use launcher::{Children, EarlierPass, Launcher};
pub use machine::{Finished, Goal, Reap};
pub use owner::{SessionHost, session_host, whose_job};
pub use plan::Plan;
pub use protection::Protection;
pub use request::{Options, ReapCondition, ReapRequest};
pub use settle::Spawns;
pub use signals::{Delivery, Signal};
pub use survey::Survey;
pub use upward::Upward;
pub use view::View;

/// What a machine needs before it can go on.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Wait until this moment, and then bring the index up to date.
    CatchUp(BootTime),
    /// Answer the open questions of the [`Evidence`].
    Read,
    /// Open a handle on each process, read it again, ask [`Reap::last_check`], and signal it.
    Signal(Signal, Vec<ProcessId>),
}

pub type Step<T> = Result<T, Action>;

/// Pauses between looks: short at first, since most processes go at once.
struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(Duration::from_millis(1))
    }
}

impl Backoff {
    const LONGEST: Duration = Duration::from_millis(25);

    fn next_look(&mut self, now: BootTime) -> BootTime {
        let pause = self.0;
        self.0 = (pause * 5 / 4).min(Self::LONGEST);
        now + pause
    }
}
