//! The words that every other folder shares. Nothing here does I/O or reads a clock.

pub mod cgroup;
mod death;
mod doubt;
mod excuse;
mod facts;
mod files;
mod launch;
mod leak;
mod namespace;
mod network;
mod peer;
mod process;
mod selector;
mod spare;
mod spending;
mod time;
mod uid_map;
mod verdict;

pub use death::{Death, Exit, ReapNote, Remembered, Sender, SentSignal};
pub use doubt::{Doubt, Gap};
pub use excuse::{Excuse, Need, Use};
pub use facts::{Credentials, Details, Phase, Reading, Traces};
pub use files::{FileId, Holder, Namespaces, OpenFiles, OpenSocket, Pipe, PipeEnd};
pub use launch::Launch;
pub use leak::{LeakState, OriginKind};
pub use namespace::{Nesting, Rights, Sandbox, UserNamespace};
pub use network::{Address, Client, Connection, Network, TcpSocket, UnixSocket};
pub use peer::Surroundings;
#[cfg(target_os = "linux")]
pub use peer::Users;
pub use process::{Comm, Process};
pub use selector::{Chosen, JobKey, Selector, Target, Trigger};
pub use spare::{SHARED_SERVERS, SpareRule};
pub use spending::{Excess, JobLimits, JobUsage, Limit, size};
pub use time::BootTime;
pub use uid_map::{NOBODY, Subordinates, UidMap};
pub use verdict::{Basis, Holding, Left, Leftover, Outcome, Reason, Verdict};
