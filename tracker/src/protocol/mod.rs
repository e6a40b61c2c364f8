//! The socket's wire types and their conversions. `docs/protocol.md` is the reference.
//!
//! A method is its params type. Params refuse unknown members, since a misspelt `dry_run` must not
//! kill; results accept them, since a release may add some.

mod daemon;
mod ended;
mod envelope;
mod events;
mod history;
mod jobs;
mod leaks;
mod panes;
mod processes;
mod selection;
pub mod socket;
mod summary;
pub mod time;
pub mod translate;
mod tree;
mod usage;
mod verdict;
mod why;

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use daemon::*;
pub use ended::*;
pub use envelope::*;
pub use events::*;
pub use history::*;
pub use jobs::*;
pub use leaks::*;
pub use panes::*;
pub use processes::*;
pub use selection::{FileName, Selection, ShownPlan};
pub use summary::*;
pub use tree::*;
pub use usage::*;
pub use verdict::Verdict;
pub use why::*;

pub use crate::model::{Basis, Left, Leftover, Outcome, Reason};

pub trait Method: Serialize + DeserializeOwned {
    const NAME: &'static str;
    type Result: Serialize + DeserializeOwned;

    fn patience(&self) -> Patience {
        Patience::For(PATIENCE)
    }
}

/// How long a client waits for an answer from a daemon that shows signs of life.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    For(Duration),
    UntilDone,
    /// The answer waits for something that may never happen, so silence means nothing.
    UntilAnEvent,
}

const PATIENCE: Duration = Duration::from_secs(60);

/// `method!(Params, "name", Result)`, and optionally a function that gives the patience.
macro_rules! method {
    ($params:ty, $name:literal, $result:ty $(, $patience:expr)?) => {
        impl $crate::protocol::Method for $params {
            const NAME: &'static str = $name;
            type Result = $result;

            $(fn patience(&self) -> $crate::protocol::Patience {
                $patience(self)
            })?
        }
    };
}
use method;

/// For `skip_serializing_if`: a member that is left at its default is not sent.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
