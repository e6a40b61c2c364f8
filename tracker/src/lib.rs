//! The library behind the `tracker` binary. Programs talk to the agent over its socket, so
//! [`main`] is the only public item.

#![cfg(any(target_os = "linux", target_os = "macos"))]

mod agent;
mod backend;
mod background;
mod classify;
mod cli;
// A link to the source of `tracker-common`, of which the probes use the rest.
#[allow(dead_code, unused_imports)]
mod common;
mod config;
#[cfg(all(any(fuzzing, test), target_os = "linux"))]
pub mod fuzzing;
mod index;
mod launch;
mod mcp;
mod protocol;
mod reap;
mod source;

/// Runs the command line of this process.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
