//! The library behind the `tracker` binary. Programs talk to the agent over its socket, so
//! [`main`] is the only public item.

#[allow(dead_code)]
mod classify;
mod cli;

/// Runs the command line of this process.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
