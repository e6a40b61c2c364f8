//! The harness of the end-to-end tests, which drive the built binary on real Linux processes.
//!
//! A topic is a module of `e2e/` that adds its tests to the [`Suite`], each with its [`Need`]s:
//!
//! ```text
//! pub fn tests(suite: &mut Suite) {
//!     suite.per_source(stops_a_daemon).needs([Need::Program("setsid")]);
//! }
//!
//! fn stops_a_daemon(source: Source) {
//!     let daemon = Daemon::start(source);
//!     let mark = Mark::job();
//!     let judge = Judge::finished(sh("setsid sleep 600 &").mark(&mark));
//!     daemon.tracker(["reap", "--marker", &mark.arg()]).run().exits(0);
//!     judge.assert_empty();
//! }
//! ```
//!
//! Each test is a process of its own under a supervisor. However the test or the runner ends, the
//! supervisor kills the test's descendants and removes its mounts, [`Cgroup`]s and [`scratch`]
//! directory. That directory is the working directory and `HOME`. `tracker` and `fixture` are on
//! `PATH`, where any [`User`] may run them. No built-in marker is set, and `TRACKER_SOCKET` is
//! `none`, so a command works alone unless it is pointed at a private [`Daemon`].
//!
//! | variable | effect |
//! | --- | --- |
//! | `TRACKER_BIN`, `TRACKER_FIXTURE_BIN` | the binaries, if they are not beside the test binary |
//! | `TRACKER_TEST_SLOWDOWN` | multiplies every time limit, for emulated machines |
//! | `TRACKER_TEST_KERNEL=A,B` | only the tests that load the probes, need no source tree, and have `A` or `B` in their name |
//! | `TRACKER_TEST_LONG` | runs the test under load, and those of kept servers, at full length |
//! | `CI=true` | a test whose needs are not met fails instead of being ignored |

mod bystander;
mod cgroup;
mod client;
mod command;
mod daemon;
mod disk;
mod flood;
mod install;
mod judge;
mod mark;
mod need;
pub mod peers;
mod pose;
pub mod procfs;
mod project;
mod release;
mod sandbox;
mod storm;
mod stuck;
mod suite;
mod terminal;
mod tmux;
mod wait;

pub use bystander::Bystander;
pub use cgroup::Cgroup;
pub use client::{Client, Framing, pids, reasons};
pub use command::{CommandExt, Finished, User, fixture, sh, tracker};
pub use daemon::{Daemon, DaemonBuilder, Source};
pub use disk::Disk;
pub use flood::{Flood, Noise};
pub use judge::Judge;
pub use mark::{Mark, fresh};
pub use need::Need;
pub use pose::Pose;
pub use project::write_project;
pub use rustix::process::Signal;
pub use sandbox::{bin, checkout, released, scratch, write_file};
pub use serde_json::{Value, json};
pub use storm::Storm;
pub use stuck::Stuck;
pub use suite::Suite;
pub use terminal::Terminal;
pub use tmux::Tmux;
pub use wait::{patience, read_pid, slowdown, wait_for, wait_until};
