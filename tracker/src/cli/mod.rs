//! The command line: one file a command.

mod bg;
mod check;
mod completions;
mod daemon;
mod doctor;
mod events;
mod help;
mod history;
mod hook;
mod inbox;
mod jobs;
mod leaks;
mod limits;
mod log;
mod man;
mod mcp;
mod metrics;
mod output;
mod overview;
mod panes;
mod ps;
mod reap;
mod run;
mod selector;
#[cfg(test)]
mod snapshots;
mod status;
mod sweep;
mod text;
mod tmux;
mod top;
mod tree;
mod unpin;
mod users;
mod verdict;
mod why;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::background::Refused;
use crate::client::{self, Backend, detached_reaper};
use crate::config::ConfigError;
use crate::protocol::{Outcome, RpcError};
use output::say;

/// The exit statuses of every command but `run`.
mod exit {
    pub const SUCCESS: u8 = 0;
    pub const SURVIVORS: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const UNKNOWN: u8 = 3;
}

/// Finds and stops the processes that a job leaves behind
#[derive(Parser)]
#[command(name = "tracker", version, max_term_width = 100)]
#[command(
    after_help = "Exit status: 0 success or clean, 1 survivors, 2 wrong usage or configuration,\n3 unknown or failed."
)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Option<Command>,
}

/// `run` may wrap every step of a build, and it takes a while to describe all other commands to clap.
#[derive(Parser)]
struct OnlyRun {
    #[command(flatten)]
    global: Global,
    #[command(flatten)]
    args: run::Args,
}

impl Cli {
    /// Only on a terminal may the command be left out.
    fn read() -> Result<Self, clap::Error> {
        let mut words = std::env::args_os().skip(1).peekable();
        if words.peek().is_some_and(|first| first == "run")
            && let Ok(OnlyRun { global, args }) = OnlyRun::try_parse_from(words)
        {
            let command = Some(Command::Run(args));
            return Ok(Self { global, command });
        }
        let is_required = !std::io::stdout().is_terminal();
        let command = help::command().subcommand_required(is_required);
        Self::from_arg_matches(
            &command
                .arg_required_else_help(is_required)
                .try_get_matches()?,
        )
    }
}

#[derive(clap::Args)]
struct Global {
    /// The daemon's socket, or `none` to work alone
    // Not a `PathBuf`, which clap refuses when the variable is set but empty.
    #[arg(
        long,
        global = true,
        env = "TRACKER_SOCKET",
        hide_env_values = true,
        value_name = "PATH",
        display_order = 100
    )]
    socket: Option<std::ffi::OsString>,
}

impl Global {
    fn socket(&self) -> Option<PathBuf> {
        self.socket
            .as_ref()
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
    }

    fn backend(&self) -> Result<Backend> {
        self.backend_warning(client::SCANS_MISS)
    }

    /// If there is no daemon, says so, and what that means for the answer.
    fn backend_warning(&self, consequence: &str) -> Result<Backend> {
        let backend = self.quiet_backend()?;
        if backend.is_alone() {
            client::say_no_daemon(consequence);
        }
        Ok(backend)
    }

    /// For an answer that is the same with no daemon.
    fn quiet_backend(&self) -> Result<Backend> {
        Backend::connect(self.socket().as_deref())
    }
}

#[derive(Subcommand)]
enum Command {
    /// Run a command as a new job, and reap what it leaves
    Run(run::Args),
    /// Stop a job, a leak, or what holds a port, a directory or a file
    Reap(reap::Args),
    /// Say whether a reap would stop anything; signals nothing
    Check(check::Args),
    /// List what has been left running, and where it came from
    Leaks(leaks::Args),
    /// List live processes
    Ps(ps::Args),
    /// List jobs, with their owners and what they use
    Jobs(jobs::Args),
    /// Watch leaks and jobs on a full screen, and stop them
    Top(top::Args),
    /// Show what a process, a tmux pane or a job has started
    Tree(tree::Args),
    /// Say where a process came from, and how to stop it
    Why(why::Args),
    /// Show each tmux pane's assistant, memory, ports and leaks
    Panes(panes::Args),
    /// Print forks, execs and exits as they happen
    Events(events::Args),
    /// Show past and pending reaps
    History(history::Args),
    /// Have an assistant's session reaped, from its end-of-session hook
    Hook(hook::Args),
    /// Run, watch and stop background jobs
    Bg(bg::Args),
    /// Serve background jobs to an assistant, over MCP on stdio
    Mcp(mcp::Args),
    /// Show the daemon's health
    Status(status::Args),
    /// Say what this host supports, and how to mend what it lacks
    Doctor(doctor::Args),
    /// Print the metrics, in Prometheus's text format
    Metrics(metrics::Args),
    /// Run the daemon in the foreground
    Daemon(daemon::Args),
    /// Detach the probes that a daemon has pinned
    Unpin(unpin::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the manual pages
    Man(man::Args),
    #[command(name = detached_reaper::COMMAND, hide = true)]
    DetachedReaper,
}

/// A mistake in the command line that clap cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

#[derive(Debug, thiserror::Error)]
#[error("nothing was signalled")]
struct Declined;

pub fn main() -> ExitCode {
    let Cli { global, command } = match Cli::read() {
        Ok(cli) => cli,
        Err(error) => return refuse(&error).into(),
    };
    let Some(command) = command else {
        return overview::run(&global)
            .unwrap_or_else(|error| fail(&error))
            .into();
    };
    let outcome = match command {
        Command::Run(args) => return run::run(&global, args).into(),
        Command::Reap(args) => reap::run(&global, args),
        Command::Check(args) => check::run(&global, args),
        Command::Leaks(args) => leaks::run(&global, args),
        Command::Ps(args) => ps::run(&global, args),
        Command::Jobs(args) => jobs::run(&global, args),
        Command::Top(args) => top::run(&global, args),
        Command::Tree(args) => tree::run(&global, args),
        Command::Why(args) => why::run(&global, args),
        Command::Panes(args) => panes::run(&global, args),
        Command::Events(args) => events::run(&global, args),
        Command::History(args) => history::run(&global, args),
        Command::Hook(args) => hook::run(&global, args),
        Command::Bg(args) => bg::run(&global, args),
        Command::Mcp(args) => mcp::run(&global, args),
        Command::Status(args) => status::run(&global, args),
        Command::Doctor(args) => doctor::run(&global, args),
        Command::Metrics(args) => metrics::run(&global, args),
        Command::Daemon(args) => daemon::run(&global, args),
        Command::Unpin(args) => unpin::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Man(args) => man::run(args),
        Command::DetachedReaper => detached_reaper::serve().map(|()| exit::SUCCESS),
    };
    outcome.unwrap_or_else(|error| fail(&error)).into()
}

/// Prints help, or what is wrong with the command line.
fn refuse(error: &clap::Error) -> u8 {
    let _ = error.print();
    if !error.use_stderr() {
        return exit::SUCCESS;
    }
    // To the caller of `run`, status 2 would look like the command's own.
    let matches = Cli::command().ignore_errors(true).try_get_matches();
    if matches.is_ok_and(|matches| matches.subcommand_name() == Some("run")) {
        run::OWN_FAILURE
    } else {
        exit::USAGE
    }
}

fn fail(error: &anyhow::Error) -> u8 {
    if error.is::<output::Closed>() {
        return exit::SUCCESS;
    }
    say(format_args!("{error:#}"));
    exit_for_error(error)
}

fn exit_for_error(error: &anyhow::Error) -> u8 {
    if error.is::<Declined>() {
        return exit::SURVIVORS;
    }
    let bad_params = error
        .downcast_ref::<RpcError>()
        .is_some_and(|error| error.code == RpcError::BAD_PARAMS);
    if bad_params || error.is::<ConfigError>() || error.is::<UsageError>() || error.is::<Refused>()
    {
        exit::USAGE
    } else {
        exit::UNKNOWN
    }
}

/// The status of a listing, which is `unknown` if something says why it may be incomplete.
fn exit_for_gap(cause: Option<&str>) -> u8 {
    cause.map_or(exit::SUCCESS, |cause| {
        say_gap(cause);
        exit::UNKNOWN
    })
}

fn say_gap(cause: &str) {
    say(format_args!("processes may be missing: {cause}"));
}

fn exit_status(outcome: Outcome) -> u8 {
    match outcome {
        Outcome::Clean | Outcome::Pending => exit::SUCCESS,
        Outcome::Survivors => exit::SURVIVORS,
        Outcome::Unknown => exit::UNKNOWN,
    }
}

#[test]
fn the_command_line_is_well_formed() {
    help::command().debug_assert();
}
