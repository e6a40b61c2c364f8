//! `tracker reap`

use std::io::{BufRead, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;

use super::output::Format;
use super::selector::{self, SelectorArgs};
use super::text::Page;
use super::verdict::{self, Stage};
use super::{Declined, Global, UsageError, exit_status, sweep};
use crate::client::Backend;
use crate::config::parse_duration;
use crate::protocol::{ReapParams, Selection, Verdict};

/// Of a job's id, for a reap that does not ask.
const LEAST_DIGITS: usize = 4;

/// What `reap`, `run` and `hook` let a user say about a reap.
#[derive(clap::Args)]
pub struct Options {
    /// How long processes get between TERM and KILL [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub grace: Option<Duration>,
    /// Stop kept processes too
    #[arg(long)]
    pub include_kept: bool,
    /// Stop shared servers and processes that are in use too
    #[arg(long)]
    pub force: bool,
    /// Leave the members that match, and what they need: shared-servers, executable:NAME,
    /// cgroup:/PATH or a configured rule
    #[arg(long, value_name = "RULE")]
    pub spare: Vec<String>,
}

impl Options {
    pub fn params(&self) -> ReapParams {
        self.params_for(Selection::default())
    }

    fn params_for(&self, selection: Selection) -> ReapParams {
        ReapParams {
            grace_ms: self.grace.map(|grace| grace.as_millis() as u64),
            include_kept: self.include_kept,
            force: self.force,
            spare: self.spare.clone(),
            ..selection.into()
        }
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").args(selector::ARGUMENTS).arg("orphaned").required(true).multiple(true))]
#[command(
    after_help = "It shows its plan and asks first, unless you name a whole job with --marker or --job.\nKept and spared processes are left, and can still hold a lock or a port."
)]
#[command(
    override_usage = "tracker reap [OPTIONS] <SELECTOR>...\n       tracker reap [OPTIONS] --orphaned"
)]
pub struct Args {
    /// Sweep the jobs whose owners have all exited. --marker then takes just a NAME
    #[arg(long, conflicts_with_all = ["job", "under", "cgroup", "container", "dir", "port", "file"])]
    orphaned: bool,
    /// With --orphaned, only the jobs that have been orphaned for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "orphaned")]
    pub older_than: Option<Duration>,
    /// Carry the plan out without asking
    #[arg(long, short)]
    pub yes: bool,
    /// Show what would be stopped; signals nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Return once TERM has gone out, and leave the rest to the daemon
    #[arg(long, conflicts_with = "orphaned")]
    detach: bool,
    /// Return now, and reap once this process has exited
    #[arg(long, value_name = "PID", conflicts_with = "orphaned")]
    when_exits: Option<u32>,
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub selector: SelectorArgs,
}

pub fn run(global: &Global, args: Args) -> Result<u8> {
    if args.orphaned {
        return sweep::orphaned(global, &args);
    }
    if args.older_than.is_some() {
        return Err(UsageError("--older-than goes with --orphaned".into()).into());
    }
    let mut backend = global.backend()?;
    let selection = args.selector.resolve(&mut backend)?;
    // `--job 1` may be meant as a shell's job, and would take whichever id begins so.
    let is_vague = (selection.job.as_ref()).is_some_and(|id| id.len() < LEAST_DIGITS);
    let must_ask = (!selection.is_a_whole_job() || is_vague) && !args.dry_run;
    let params = ReapParams {
        dry_run: args.dry_run,
        describe: args.dry_run,
        detach: args.detach,
        when_exits: args.when_exits,
        ..args.options.params_for(selection)
    };
    let result = match must_ask {
        true => reap_as_planned(&mut backend, params, &args)?,
        false => backend.reap(&params)?,
    };
    let stage = if args.dry_run {
        Stage::DryRun
    } else {
        Stage::Done
    };
    let text = |result: &_| verdict::for_stdout(result, stage, backend.is_alone());
    args.format.print(&result, text)?;
    Ok(exit_status(result.outcome))
}

fn reap_as_planned(backend: &mut Backend, params: ReapParams, args: &Args) -> Result<Verdict> {
    let plan = backend.call(&ReapParams {
        dry_run: true,
        describe: true,
        ..params.clone()
    })?;
    if plan
        .survivors
        .iter()
        .all(|left| left.pid == verdict::WITHHELD)
        && params.when_exits.is_none()
    {
        // Whatever has been born since has not been shown.
        return Ok(Verdict {
            terminated: Some(Vec::new()),
            killed: Some(Vec::new()),
            under_start: None,
            plan: None,
            ..plan
        });
    }
    confirm(args, || {
        let rows = plan.processes.iter().map(|process| &process.whereabouts);
        verdict::text(&Page::stderr().with_panes(rows), &plan, Stage::Plan)
    })?;
    backend.reap(&ReapParams {
        under_start: plan.under_start,
        plan: plan.plan,
        ..params
    })
}

/// Shows the plan on stderr, and returns if the user agrees or has passed `--yes`.
pub fn confirm(args: &Args, plan: impl FnOnce() -> String) -> Result<()> {
    let mut stderr = std::io::stderr();
    if !(args.yes && args.format.json) {
        let _ = writeln!(stderr, "{}", plan());
    }
    if args.yes {
        return Ok(());
    }
    if !std::io::stdin().is_terminal() {
        let message = "nothing was signalled: with no terminal to ask on, this needs --yes";
        return Err(UsageError(message.into()).into());
    }
    write!(stderr, "Stop these processes? [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().lock().read_line(&mut answer)?;
    match &*answer.trim().to_lowercase() {
        "y" | "yes" => Ok(()),
        _ => Err(Declined.into()),
    }
}
