//! `tracker top`: a model with no I/O, a view of it, and a worker that asks the daemon.

mod item;
mod model;
#[cfg(test)]
pub mod screen;
mod view;
mod worker;

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::jobs::Filter;
use super::output::say;
use super::text::Page;
use super::{Global, UsageError, exit, leaks};
use crate::config::parse_duration;
use crate::protocol::SortKey;
use model::{Mode, Model};
use worker::{Request, Update, Worker};

/// How long a key is waited for before the worker's answer is looked at.
const POLL: Duration = Duration::from_millis(50);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Put the largest or oldest first
    #[arg(long, value_name = "KEY", default_value = "memory")]
    sort: SortKey,
    /// The time between updates
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1s")]
    interval: Duration,
}

pub fn run(global: &Global, args: Args) -> Result<u8> {
    if !std::io::stdout().is_terminal() {
        return Err(UsageError(
            "top needs a terminal: `tracker leaks` and `tracker jobs` print the same".into(),
        )
        .into());
    }
    let (params, mut backend) = (
        args.filter.params(args.sort)?,
        global.backend_warning(leaks::WITHOUT_DAEMON)?,
    );
    let mut model = Model::new(args.sort);
    // A mistake in the options is an error here, and not a line on the screen.
    model.update(Update::fetch(&mut backend, &params)?, Instant::now());
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let mut worker = Worker::start(backend, params);
    let mut terminal = ratatui::try_init().context("cannot set the terminal up")?;
    let ended = show(
        &mut terminal,
        &mut model,
        &mut worker,
        args.interval.max(SHORTEST_INTERVAL),
        &stop,
    );
    drop(terminal);
    ratatui::restore();
    if matches!(model.mode, Mode::Reaping(_)) {
        // With no daemon, this process is the one that reaps.
        say("waiting for the reap to end");
        finish_reap(&mut model, &mut worker)?;
    }
    ended.map(|()| exit::SUCCESS)
}

/// The reap may still be waiting behind an update.
fn finish_reap(model: &mut Model, worker: &mut Worker) -> Result<()> {
    while matches!(model.mode, Mode::Reaping(_)) {
        if worker.is_idle() {
            worker.ask(model.next_request().context("the reap was not sent")?);
        }
        match worker.answer()? {
            Some(answer) => model.receive(answer, Instant::now()),
            None => std::thread::sleep(POLL),
        }
    }
    model.message.iter().for_each(say);
    Ok(())
}

fn show(
    terminal: &mut DefaultTerminal,
    model: &mut Model,
    worker: &mut Worker,
    interval: Duration,
    stop: &AtomicBool,
) -> Result<()> {
    let (mut refreshed, mut changed) = (Instant::now(), true);
    while !model.has_quit && !stop.load(Ordering::Relaxed) {
        if let Some(answer) = worker.answer()? {
            model.receive(answer, Instant::now());
            changed = true;
        }
        if worker.is_idle() {
            if let Some(request) = model.next_request() {
                worker.ask(request);
            } else if refreshed.elapsed() >= interval {
                refreshed = Instant::now();
                worker.ask(Request::Update);
            }
        }
        if std::mem::take(&mut changed) {
            terminal.draw(|frame| view::draw(frame, &Page::stdout(), model))?;
        }
        if event::poll(POLL)? {
            if let Event::Key(key) = event::read()? {
                model.press(key);
            }
            changed = true;
        }
    }
    Ok(())
}
