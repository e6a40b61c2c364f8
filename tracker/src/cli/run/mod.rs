//! `tracker run`. Its exit statuses are those of `timeout(1)`.

mod message;
mod trace;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::limits::LimitArgs;
use super::output::say;
use super::{Global, reap};
use crate::config::{ASSISTANT_MARKER, JOB_MARKER, MarkerName, parse_duration};
use crate::launch::relay::{self, Relay};
use crate::launch::{
    DEFAULT_LINGER, JobLaunch, Meter, Timeline, fresh_job, held_pipe, shown_command,
};
use crate::model::{self, JobLimits, JobUsage};
use crate::protocol::{Exceeded, JobName, Leftover, Outcome, ReapParams, Verdict};
use crate::reap::Launcher;
use crate::source;

const TIMED_OUT: u8 = 124;
pub const OWN_FAILURE: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
const SAME_CTRL_C: Duration = Duration::from_secs(10);
/// With the value 0, leftovers are only reported.
const REAP_VARIABLE: &str = "TRACKER_REAP";

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: the command's own, 128+N for signal N, 124 timed out, 125 tracker's own failure, a failed \
    --strict gate or a limit, 126 cannot run, 127 not found.\nWith TRACKER_REAP=0, leftovers are only reported."
)]
pub struct Args {
    /// End the whole job after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// How long leftovers get to end by themselves [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    linger: Option<Duration>,
    /// Fail if the command succeeds but leaves something running
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    limits: LimitArgs,
    /// Print the CPU time, memory, I/O and number of processes of the whole job
    #[arg(long)]
    stats: bool,
    /// Write the job's processes to this file, as a timeline that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write the report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print the report as a line of JSON on stderr, since stdout is the command's
    #[arg(long)]
    json: bool,
    /// Remove this variable from the command's environment
    #[arg(long, value_name = "NAME", value_parser = variable_name)]
    unset: Vec<String>,
    /// The marker that gets the job's value
    #[arg(long, value_name = "NAME", default_value = JOB_MARKER, value_parser = variable_marker)]
    marker: MarkerName,
    #[command(flatten)]
    options: reap::Options,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn variable_marker(name: &str) -> Result<MarkerName, String> {
    match name {
        ASSISTANT_MARKER => Err("it marks the jobs of assistants, and no variable sets it".into()),
        _ => name.parse(),
    }
}

fn variable_name(name: &str) -> Result<String, &'static str> {
    if name.is_empty() || name.contains('=') {
        Err("give just the variable's name")
    } else {
        Ok(name.into())
    }
}

#[derive(Serialize)]
struct Report<'a> {
    marker: &'a JobName,
    /// That of `tracker run`.
    exit_status: u8,
    /// How the command ended. Both are null if it did not start.
    exit_code: Option<i32>,
    signal: Option<i32>,
    timed_out: bool,
    /// The limit that ended the job.
    exceeded: Option<&'a Exceeded>,
    usage: Option<JobUsage>,
    leftovers: &'a [Leftover],
    /// What a check would have said when the command ended.
    gate: Outcome,
    #[serde(flatten)]
    reap: &'a Verdict,
}

pub fn run(global: &Global, args: Args) -> u8 {
    supervise(global, &args).unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        OWN_FAILURE
    })
}

/// How the command and its job ended.
struct Ending {
    /// That of `tracker run`, but for its gate.
    status: u8,
    command: Option<(u32, Option<ExitStatus>)>,
    timed_out: bool,
    exceeded: Option<Exceeded>,
    was_interrupted: bool,
    verdict: model::Verdict,
}

fn supervise(global: &Global, args: &Args) -> Result<u8> {
    // Before the command, so that a bad path costs nothing and no stale file outlives a failure.
    let create = |what, path: &Option<PathBuf>| {
        let create = |path: &PathBuf| {
            File::create(path)
                .with_context(|| format!("cannot write the {what} {}", path.display()))
        };
        path.as_ref().map(create).transpose()
    };
    ensure!(
        args.report.is_none() || args.report != args.trace,
        "--report and --trace need a file each"
    );
    let (report_file, trace_file) = (
        create("report", &args.report)?,
        create("trace", &args.trace)?,
    );
    let only_report = std::env::var_os(REAP_VARIABLE).is_some_and(|value| value == "0");
    let params = ReapParams {
        dry_run: only_report,
        leftovers: true,
        linger_ms: args.linger.unwrap_or(DEFAULT_LINGER).as_millis() as u64,
        ..args.options.params()
    };
    let mut launch = JobLaunch::new(global.socket().as_deref(), fresh_job(args.marker.clone())?)?;
    launch.check(&params)?;
    if !only_report && let Err(error) = launch.guard(&params) {
        say(format_args!(
            "if this process is killed, its job will not be reaped: {error:#}"
        ));
    }
    let launch = Arc::new(launch);
    launch.follow_own_probes();
    let timeline = trace_file
        .as_ref()
        .map(|_| Timeline::start(&launch))
        .transpose()?;
    let mut relay = Relay::new()?;
    let (limits, exceeded) = (JobLimits::from(&args.limits), Arc::new(OnceLock::new()));
    let is_metered = args.stats || args.json || report_file.is_some() || !limits.is_empty();
    let meter = is_metered.then(|| {
        let (exceeded, alarm) = (exceeded.clone(), relay.alarm());
        Meter::start(&launch, limits, move |found| {
            let _ = exceeded.set(found);
            alarm();
        })
    });
    let (meter, began) = (meter.transpose()?, Instant::now());
    let ending = carry_out(args, (&launch, &params), &mut relay, &exceeded)?;
    let (took, usage) = (began.elapsed(), meter.map(Meter::finish));

    let traced = trace_file
        .zip(timeline)
        .map(|(file, timeline)| write_trace(file, timeline, args, &ending));
    if let Some(usage) = usage.filter(|_| args.stats) {
        say(message::stats(usage, took));
    }
    let was_interrupted = ending.was_interrupted;
    let (exit_status, report) = conclude(args, &launch.job, ending, usage)?;
    if let Some(mut file) = report_file {
        writeln!(file, "{report}").context("cannot write the report")?;
    }
    traced.transpose().context("cannot write the trace")?;
    if was_interrupted {
        relay::die_of_interrupt();
    }
    Ok(exit_status)
}

/// Runs the command, and reaps its job.
fn carry_out(
    args: &Args,
    (launch, params): (&JobLaunch, &ReapParams),
    relay: &mut Relay,
    exceeded: &OnceLock<Exceeded>,
) -> Result<Ending> {
    let child = match spawn(args, launch) {
        Ok(child) => child,
        Err(error) => {
            say(crate::launch::cannot_run(&args.command, &error));
            return Ok(Ending {
                status: if error.kind() == ErrorKind::NotFound {
                    NOT_FOUND
                } else {
                    CANNOT_RUN
                },
                command: None,
                timed_out: false,
                exceeded: None,
                was_interrupted: false,
                verdict: launch.reap(params, Launcher::default())?,
            });
        }
    };
    let timeout = args.timeout.filter(|timeout| !timeout.is_zero());
    let in_time = wait(relay, &child, timeout)?;
    let exceeded = exceeded.get().filter(|_| in_time.is_none()).cloned();
    let status = match (in_time, &exceeded) {
        (Some(status), _) => status_of(status),
        (None, Some(exceeded)) => {
            say(&exceeded.why);
            OWN_FAILURE
        }
        (None, None) => {
            let timeout = humantime::format_duration(timeout.unwrap_or_default());
            say(format_args!("timed out after {timeout}"));
            TIMED_OUT
        }
    };
    let params = ReapParams {
        limit: exceeded.as_ref().map(|exceeded| exceeded.limit),
        ..params.clone()
    };
    let has_died_of_it = in_time.and_then(|status| status.signal()) == Some(libc::SIGINT);
    let (verdict, was_hurried) = reap(launch, relay, &params, &child, in_time);
    let was_interrupted = was_hurried || (has_died_of_it && relay.interrupted_at.is_some());
    let ended = match in_time {
        Some(status) => Some(status),
        None => relay.wait(&child, Some(Instant::now()))?,
    };
    relay::collect_zombies();
    Ok(Ending {
        status,
        command: Some((child.id(), ended)),
        timed_out: in_time.is_none() && exceeded.is_none(),
        exceeded,
        was_interrupted,
        verdict: verdict?,
    })
}

/// Tells what was left. Gives the exit status and the report.
fn conclude(
    args: &Args,
    job: &JobName,
    ending: Ending,
    usage: Option<JobUsage>,
) -> Result<(u8, String)> {
    let Ending {
        status, timed_out, ..
    } = ending;
    let mut result = Verdict::with_leftovers(ending.verdict, |_| true);
    let leftovers = message::leftovers(&mut result);
    let gate = if result.signalled().is_empty() && message::unexcused(&result, args).is_empty() {
        result.outcome
    } else {
        Outcome::Survivors
    };
    let fails_gate = args.strict && status == 0 && gate != Outcome::Clean;
    let exit_status = if fails_gate { OWN_FAILURE } else { status };
    let ended = ending.command.and_then(|(_, ended)| ended);
    let report = serde_json::to_string(&Report {
        marker: job,
        exit_status,
        exit_code: ended.and_then(|ended| ended.code()),
        signal: ended.and_then(|ended| ended.signal()),
        timed_out,
        exceeded: ending.exceeded.as_ref(),
        usage,
        leftovers: &leftovers,
        gate,
        reap: &result,
    })?;
    if args.json {
        let _ = writeln!(io::stderr(), "{report}");
    } else if let Some(line) =
        message::summary(&result, timed_out || ending.exceeded.is_some(), args)
    {
        let prefix = if fails_gate { "--strict: " } else { "" };
        say(format_args!("{prefix}{line}"));
        if ending.exceeded.is_none() {
            message::descriptions(&leftovers).iter().for_each(say);
        }
    }
    Ok((exit_status, report))
}

fn write_trace(file: File, timeline: Timeline, args: &Args, ending: &Ending) -> io::Result<()> {
    let verdict = &ending.verdict;
    let ended = Vec::from_iter(
        verdict
            .signalled()
            .chain(ending.command.map(|(pid, _)| pid)),
    );
    let recording = timeline.finish(&ended, &verdict.left().map(|left| left.pid).collect());
    if let Some(gap) = &recording.gap {
        say(format_args!("the trace may lack processes: {gap}"));
    }
    let (title, now_us) = (shown_command(&args.command), source::now().nanos() / 1000);
    trace::write(BufWriter::new(file), &recording, &title, now_us)
}

/// `None` at the timeout, or at a limit.
fn wait(
    relay: &mut Relay,
    command: &Child,
    timeout: Option<Duration>,
) -> io::Result<Option<ExitStatus>> {
    let began = Instant::now();
    let (deadline, first_look) = (
        timeout.map(|timeout| began + timeout),
        began + held_pipe::FIRST_PAUSE,
    );
    if deadline.is_some_and(|deadline| deadline <= first_look) {
        return relay.wait(command, deadline);
    }
    if let Some(status) = relay.wait(command, Some(first_look))? {
        return Ok(Some(status));
    }
    let _watch = held_pipe::Watch::start(command.id(), say);
    relay.wait(command, deadline)
}

/// A Ctrl-C meanwhile ends the linger, and a second one the grace. `ended` is `None` if it still runs.
/// Also gives whether there was one.
fn reap(
    launch: &JobLaunch,
    relay: &mut Relay,
    params: &ReapParams,
    command: &Child,
    ended: Option<ExitStatus>,
) -> (Result<model::Verdict>, bool) {
    let reap = |interrupts: u32| {
        let mut params = params.clone();
        if interrupts > 0 {
            params.linger_ms = 0;
        }
        if interrupts > 1 {
            params.grace_ms = Some(0);
        }
        match ended {
            Some(_) => launch.reap(&params, Launcher::default()),
            None => launch.cut_short(&params, command),
        }
    };
    let is_a_request = |signal| [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].contains(&signal);
    let was_told_to_end = ended.is_none_or(|status| status.signal().is_some_and(is_a_request));
    // One that the command handled long ago, as a REPL does, is not the first of two.
    let earlier = u32::from(
        relay
            .interrupted_at
            .is_some_and(|time| time.elapsed() < SAME_CTRL_C),
    );
    let (first, hurried) = relay.interruptibly(
        || reap(was_told_to_end.into()),
        |count| reap(earlier + count),
    );
    let was_hurried = !hurried.is_empty();
    let merge = |first| {
        hurried
            .into_iter()
            .flatten()
            .fold(first, model::Verdict::merge)
    };
    (first.map(merge), was_hurried)
}

fn spawn(args: &Args, launch: &JobLaunch) -> io::Result<Child> {
    launch.spawn(&args.command, |command| {
        args.unset
            .iter()
            .for_each(|name| _ = command.env_remove(name))
    })
}

fn status_of(status: ExitStatus) -> u8 {
    status
        .code()
        .or_else(|| Some(128 + status.signal()?))
        .map_or(OWN_FAILURE, |code| code as u8)
}
