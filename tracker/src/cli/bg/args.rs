//! The arguments of `tracker bg`.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::{ArgGroup, Args, Subcommand};

use crate::background::log::{Cursor, DEFAULT_LINES, Streams};
use crate::background::notice::Attention;
use crate::background::record::OnEnd;
use crate::background::spec::{JobSpec, Work};
use crate::background::watch::Watch;
use crate::background::{NamedSignal, Port, StopOptions, WaitQuery};
use crate::cli::inbox;
use crate::config::parse_duration;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    pub command: Command,
    /// Print JSON
    #[arg(long, global = true, display_order = 99)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a command as a background job
    Start(Start),
    /// Take over a running process, with its pipes and its earlier output
    Adopt(Adopt),
    /// List this project's background jobs
    List {
        /// List those of every project
        #[arg(long, short)]
        all: bool,
    },
    /// Show a job's output
    #[command(visible_alias = "logs")]
    Output(Output),
    /// Use a job's terminal from this one, until Ctrl-]
    Attach {
        /// The job's name or id
        name: String,
    },
    /// Send text to a job's stdin
    Write(Write),
    /// Change a job's log watches
    Update(Update),
    /// Wait until a job ends, prints a matching line, or listens on a port
    Wait(Wait),
    /// Print the waiting notices, and take them off the queue
    Notices(Notices),
    /// Stop a job, and everything that it started
    Stop(Stop),
    /// Stop a job, and start its command again
    Restart(Restart),
    /// Send a signal to a job's command
    Signal(Signal),
    /// Forget this project's finished jobs and delete their logs
    Clear {
        /// Only the jobs with these names or ids
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// Forget those of every project and session
        #[arg(long, conflicts_with = "names")]
        all: bool,
    },
    #[command(hide = true)]
    Supervise,
}

#[derive(Args)]
pub struct NewJob {
    /// What to call the job. No running job of this project may have this name
    #[arg(long)]
    name: String,
    /// The job's working directory
    #[arg(long, visible_alias = "cwd", value_name = "PATH")]
    dir: Option<PathBuf>,
    /// Keep this job running when the job that started it is reaped
    #[arg(long)]
    keep: bool,
    /// Stop the job when this process exits
    #[arg(long, value_name = "PID")]
    ends_with: Option<u32>,
    /// Label the job's notices, for `notices --inbox`
    #[arg(long, env = inbox::VARIABLE, hide_env_values = true, value_name = "NAME")]
    inbox: Option<String>,
    /// How urgent the notice is for exit status 0
    #[arg(long, value_name = "ATTENTION", default_value = OnEnd::DEFAULT.on_success.name())]
    on_success: Attention,
    /// How urgent the notice is for any other status, or a crash
    #[arg(long, value_name = "ATTENTION", default_value = OnEnd::DEFAULT.on_failure.name())]
    on_failure: Attention,
    /// How urgent the notice is for a kill from outside
    #[arg(long, value_name = "ATTENTION", default_value = OnEnd::DEFAULT.on_kill.name())]
    on_kill: Attention,
    #[command(flatten)]
    watches: Watches,
}

impl NewJob {
    pub fn spec(self, work: Work) -> JobSpec {
        let Self {
            name,
            keep,
            ends_with,
            inbox,
            on_success,
            on_failure,
            on_kill,
            ..
        } = self;
        let (dir, watches) = (self.dir.map(Into::into), self.watches.list());
        let on_end = OnEnd {
            on_success,
            on_failure,
            on_kill,
        };
        JobSpec {
            dir,
            keep,
            ends_with,
            inbox: inbox::named(inbox),
            on_end,
            watches,
            ..JobSpec::new(name, work)
        }
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("patterns").multiple(true)))]
pub struct Watches {
    /// Give a notice when a line holds this text
    #[arg(
        long,
        value_name = "TEXT",
        group = "patterns",
        allow_hyphen_values = true
    )]
    watch: Vec<String>,
    /// Give a notice when a line matches this regular expression
    #[arg(
        long,
        value_name = "REGEX",
        group = "patterns",
        allow_hyphen_values = true
    )]
    watch_regex: Vec<String>,
    /// Where these watches look
    #[arg(
        long,
        value_name = "STREAM",
        default_value = "both",
        requires = "patterns"
    )]
    watch_stream: Streams,
    /// Let these watches fire again, at most every 15 s
    #[arg(long, requires = "patterns")]
    watch_repeat: bool,
    /// The attention that these watches' notices get
    #[arg(
        long,
        value_name = "ATTENTION",
        default_value = "turn",
        requires = "patterns"
    )]
    watch_attention: Attention,
}

impl Watches {
    pub fn list(self) -> Vec<Watch> {
        let (stream, repeat, attention) =
            (self.watch_stream, self.watch_repeat, self.watch_attention);
        let literals = self.watch.into_iter().map(|pattern| (pattern, false));
        let patterns = literals.chain(self.watch_regex.into_iter().map(|pattern| (pattern, true)));
        patterns
            .map(|(pattern, regex)| Watch {
                pattern,
                regex,
                stream,
                repeat,
                attention,
            })
            .collect()
    }
}

// What `start` and `restart` share.
#[derive(Args)]
#[command(group(ArgGroup::new("signs").multiple(true)))]
pub struct StartOptions {
    /// Run it on a terminal, for programs that otherwise hold back output or ignore keys
    #[arg(long)]
    pub pty: bool,
    /// Set a variable, whose value is never stored. NAME alone takes the value that it has here
    // Parsed later, since clap's errors would quote the value.
    #[arg(long, value_name = "NAME=VALUE")]
    pub env: Vec<OsString>,
    /// Then wait for a line that holds this text, as `bg wait --for` does
    #[arg(long, value_name = "TEXT", group = "signs", allow_hyphen_values = true)]
    wait_for: Option<String>,
    /// Read the text of --wait-for as a regular expression
    #[arg(long, requires = "wait_for")]
    regex: bool,
    /// Then wait until a process of the job listens on this port
    #[arg(long, value_name = "N|any", group = "signs")]
    wait_for_port: Option<Port>,
    /// Stop waiting after this long. The job goes on
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "signs")]
    timeout: Option<Duration>,
}

impl StartOptions {
    pub fn query(&self) -> anyhow::Result<WaitQuery> {
        let query = WaitQuery {
            pattern: self.wait_for.clone(),
            regex: self.regex,
            port: self.wait_for_port,
            timeout: self.timeout,
            ..WaitQuery::default()
        };
        query.check().map(|()| query)
    }
}

#[derive(Args)]
pub struct Restart {
    #[command(flatten)]
    pub stop: Stop,
    #[command(flatten)]
    pub options: StartOptions,
}

#[derive(Args)]
pub struct Signal {
    /// The job's name or id
    pub name: String,
    /// Such as HUP, SIGUSR1 or 2
    #[arg(allow_hyphen_values = true)]
    pub signal: NamedSignal,
    /// Signal the command's whole process group, as Ctrl-C does
    #[arg(long)]
    pub group: bool,
}

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    pub job: NewJob,
    #[command(flatten)]
    pub options: StartOptions,
    #[command(flatten)]
    pub limits: crate::cli::limits::LimitArgs,
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Adopt {
    #[command(flatten)]
    pub job: NewJob,
    /// The process, which must be your own
    #[arg(long)]
    pub pid: u32,
    /// The command to show for it, instead of its own command line
    #[arg(long)]
    pub command: Option<String>,
    /// The inherited descriptor that writes to its stdin
    #[arg(long, value_name = "FD")]
    pub stdin_fd: Option<RawFd>,
    /// The inherited descriptor that reads its stdout
    #[arg(long, value_name = "FD")]
    pub stdout_fd: Option<RawFd>,
    /// The inherited descriptor that reads its stderr
    #[arg(long, value_name = "FD")]
    pub stderr_fd: Option<RawFd>,
    /// What was read from its stdout so far: a file, or - for stdin
    #[arg(long, value_name = "FILE")]
    pub earlier_stdout: Option<PathBuf>,
    /// What was read from its stderr so far: a file, or - for stdin
    #[arg(long, value_name = "FILE")]
    pub earlier_stderr: Option<PathBuf>,
    /// Its start time in RFC 3339 and UTC, instead of the kernel's
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_rfc3339_weak)]
    pub started: Option<SystemTime>,
    /// It has already exited, with this code
    #[arg(long, value_name = "CODE", conflicts_with = "exit_signal")]
    pub exit_code: Option<u8>,
    /// It has already been killed, by this signal
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..128))]
    pub exit_signal: Option<i32>,
}

#[derive(Args)]
pub struct Output {
    /// The job's name or id
    pub name: String,
    /// Which output to show
    #[arg(long, default_value = "both")]
    pub stream: Streams,
    /// How many of the last lines to show. A reply holds at most 2,000 lines and 50 KiB
    #[arg(long, short = 'n', value_name = "N", default_value_t = DEFAULT_LINES)]
    pub lines: usize,
    /// Only lines that hold this text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub filter: Option<String>,
    /// Read the filter as a regular expression
    #[arg(long, requires = "filter")]
    pub regex: bool,
    /// Only what came after this cursor of an earlier JSON reply
    #[arg(long, value_name = "CURSOR")]
    pub after: Option<Cursor>,
    /// Go on printing until the job ends
    #[arg(long, short)]
    pub follow: bool,
    /// Print the whole log byte for byte, terminal escapes included
    #[arg(long, conflicts_with_all = ["lines", "filter", "json"])]
    pub raw: bool,
}

#[derive(Args)]
pub struct Write {
    /// The job's name or id
    pub name: String,
    /// The text, to which a line break is added. Without it, or with -, stdin is copied
    pub text: Option<OsString>,
    /// Add no line break
    #[arg(long, short, requires = "text")]
    pub no_newline: bool,
    /// Then close the job's stdin, or on a terminal press Ctrl-D
    #[arg(long)]
    pub close: bool,
    /// Give up when the job has read nothing for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "5s")]
    pub timeout: Duration,
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").args(["watch", "watch_regex", "remove", "clear"]).required(true).multiple(true)))]
#[command(override_usage = "tracker bg update <OPTIONS> <NAME>")]
pub struct Update {
    /// The job's name or id
    pub name: String,
    #[command(flatten)]
    pub watches: Watches,
    /// Put these watches in place of the old ones, instead of adding them
    #[arg(long, requires = "patterns")]
    pub replace: bool,
    /// Remove the watches with this pattern
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    pub remove: Vec<String>,
    /// Remove every watch
    #[arg(long, conflicts_with_all = ["patterns", "remove"])]
    pub clear: bool,
}

#[derive(Args)]
pub struct Wait {
    /// The job's name or id
    pub name: String,
    /// Wait for a line that holds this text. Lines that were printed already count
    #[arg(
        long = "for",
        visible_alias = "match",
        value_name = "TEXT",
        allow_hyphen_values = true
    )]
    pub pattern: Option<String>,
    /// Read the text as a regular expression
    #[arg(long, requires = "pattern")]
    pub regex: bool,
    /// Where to look for the text
    #[arg(long, default_value = "both", requires = "pattern")]
    pub stream: Streams,
    /// Only lines after this cursor of an earlier JSON reply count
    #[arg(long, value_name = "CURSOR", requires = "pattern")]
    pub after: Option<Cursor>,
    /// Wait until a process of the job listens on this port
    #[arg(long, value_name = "N|any")]
    pub for_port: Option<Port>,
    /// Stop waiting after this long, with status 124. The job goes on
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub struct Notices {
    /// Only the notices of the job with this name or id
    pub name: Option<String>,
    /// Read those of every project and session
    #[arg(long)]
    pub all: bool,
    /// Only the notices of jobs started with this inbox, in whichever project
    #[arg(long, env = inbox::VARIABLE, hide_env_values = true, value_name = "NAME")]
    pub inbox: Option<String>,
    /// Only notices of this attention
    #[arg(long)]
    pub attention: Option<Attention>,
    /// Go on printing them as they come; with --json, one object a line
    #[arg(long, short)]
    pub follow: bool,
}

#[derive(Args)]
pub struct Stop {
    /// The job's name or id
    pub name: String,
    /// How long processes get between TERM and KILL
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "5s")]
    pub grace: Duration,
    /// Stop kept processes too
    #[arg(long)]
    pub include_kept: bool,
    /// Stop shared servers that are in use too
    #[arg(long)]
    pub force: bool,
}

impl Stop {
    pub fn options(&self) -> StopOptions {
        StopOptions {
            grace: self.grace,
            include_kept: self.include_kept,
            force: self.force,
            ..StopOptions::default()
        }
    }
}
