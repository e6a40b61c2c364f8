//! Linux: procfs and pidfds.

mod handle;
mod host;
pub mod parse;
mod pipes;
mod table;
mod usage;

pub use handle::{Handle, is_gone};
pub use host::{
    become_subreaper, boot_id, mount_source, release_memory, shares_pid_namespace, uptime,
};
pub use table::Table;
pub use usage::Listeners;
