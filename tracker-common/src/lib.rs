//! What the probes and the agent share: the records in the maps and on the ring, and the lineage
//! rules.
//!
//! The `tracker` crate compiles `common/` through a symbolic link, so that its package stands alone.
#![no_std]

mod common;

pub use common::*;
