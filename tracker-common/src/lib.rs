//! What the probes and the daemon share: the records in the maps and on the ring, and the lineage
//! rules. This code runs in the kernel too, so every loop has a fixed bound and nothing can panic.
#![no_std]

mod edit;
mod lifetime;
mod lineage;
mod records;
mod repeat;
mod room;
mod rules;
mod runs;
mod settings;
mod value;

pub use edit::*;
pub use lineage::*;
pub use records::*;
pub use repeat::repeat;
pub use room::*;
pub use rules::*;
pub use runs::*;
pub use settings::*;
pub use value::*;
