//! The library behind the `tracker` binary. Programs talk to the agent over its socket, so
//! [`main`] is the only public item.

mod cli;

/// Runs the command line of this process.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
