//! `tracker bg`: supervised background jobs.

mod adopt;
mod args;
mod attach;
mod list;
mod notices;
mod output;
mod wait;

use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec};
use serde::Serialize;
use serde_json::json;

use self::args::Command;
pub use self::args::Options as Args;
#[cfg(test)]
pub use self::list::table;
use super::output::{Closed, Format};
use super::text::Page;
use super::{Global, exit, exit_status};
use crate::background::program::{Program, Variables};
use crate::background::record::Record;
use crate::background::spec::Work;
use crate::background::watch::Change;
use crate::background::{Client, Restart, WaitQuery, supervisor};

pub fn run(global: &Global, args: Args) -> Result<u8> {
    // A pipe to a job or its supervisor breaks with a context, so a bare one is stdout.
    let is_stdout = |error: &anyhow::Error| {
        error.chain().count() == 1
            && error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
    };
    dispatch(global, args).map_err(|error| {
        if is_stdout(&error) {
            Closed.into()
        } else {
            error
        }
    })
}

fn dispatch(global: &Global, options: Args) -> Result<u8> {
    let socket = global.socket();
    let bg = || {
        Client::new(socket.clone()).map(|client| Bg {
            client,
            json: options.json,
        })
    };
    match options.command {
        Command::Supervise => supervisor::run(socket)?,
        Command::Start(args) => return bg()?.start(args),
        Command::Wait(args) => {
            let args::Wait {
                pattern,
                regex,
                timeout,
                ..
            } = args;
            let query = WaitQuery {
                pattern,
                regex,
                streams: args.stream,
                after: args.after.unwrap_or_default(),
                port: args.for_port,
                timeout,
            };
            return bg()?.wait(&args.name, &query);
        }
        Command::Stop(args) => return bg()?.stop(args),
        Command::Restart(args) => return bg()?.restart(args),
        Command::Attach { name } => return bg()?.attach(&name),
        Command::Signal(args) => bg()?.signal(args)?,
        Command::Adopt(args) => {
            let (spec, _passed) = adopt::prepare(args)?;
            let bg = bg()?;
            bg.announce(&bg.client.start(spec)?, "adopted")?;
        }
        Command::List { all } => bg()?.list(all)?,
        Command::Output(args) => bg()?.output(args)?,
        Command::Write(args) => bg()?.write(args)?,
        Command::Update(args) => bg()?.update(args)?,
        Command::Notices(args) => bg()?.notices(args)?,
        Command::Clear { names, all } => bg()?.clear(&names, all)?,
    }
    Ok(exit::SUCCESS)
}

struct Bg {
    client: Client,
    json: bool,
}

impl Bg {
    /// Prints the value as JSON, or else the line of text, if there is one.
    fn report(&self, value: &impl Serialize, text: &str) -> io::Result<()> {
        match text {
            _ if self.json => writeln!(io::stdout(), "{}", serde_json::to_string(value)?),
            "" => Ok(()),
            text => writeln!(io::stdout(), "{}", Page::stdout().prose(text)),
        }
    }

    fn announce(&self, job: &Record, verb: &str) -> io::Result<()> {
        let end = job.is_finished().then(|| format!(": {}", job.summary()));
        let (pid, end) = (job.pid.unwrap_or_default(), end.unwrap_or_default());
        self.report(job, &format!("{verb} {} (pid {pid}){end}", job.name))
    }

    fn start(&self, args: args::Start) -> Result<u8> {
        let query = args.options.query()?;
        let program = Program {
            argv: args.command,
            env: Variables::parse(&args.options.env)?,
            pty: args.options.pty,
            limits: (&args.limits).into(),
        };
        let job = self.client.start(args.job.spec(Work::Command(program)))?;
        self.announce_when_ready(&job, "started", &query)
    }

    fn restart(&self, args: args::Restart) -> Result<u8> {
        let query = args.options.query()?;
        let restart = Restart {
            stop: args.stop.options(),
            env: Variables::parse(&args.options.env)?,
            pty: args.options.pty,
        };
        let (_, job) = self.client.restart(&args.stop.name, &restart, |_| None)?;
        self.announce_when_ready(&job, "restarted", &query)
    }

    fn announce_when_ready(&self, job: &Record, verb: &str, query: &WaitQuery) -> Result<u8> {
        if !query.is_for_the_end() {
            return self.wait(&job.id, query);
        }
        self.announce(job, verb)?;
        Ok(exit::SUCCESS)
    }

    fn stop(&self, args: args::Stop) -> Result<u8> {
        let job = self.client.stop(&args.name, args.options())?;
        Format { json: self.json }.print(&job, |job| Page::stdout().prose(&describe(job)))?;
        Ok(job.outcome().map_or(exit::SUCCESS, exit_status))
    }

    fn signal(&self, args: args::Signal) -> Result<()> {
        let sent = self.client.signal(&args.name, args.signal, args.group)?;
        let pids = Vec::from_iter(sent.pids.iter().map(u32::to_string)).join(", ");
        let text = format!("sent {} to {} (pid {pids})", args.signal, sent.name);
        Ok(self.report(&sent, &text)?)
    }

    fn write(&self, args: args::Write) -> Result<()> {
        let input: Box<dyn io::Read> = match args.text {
            None if args.close && io::stdin().is_terminal() => Box::new(io::empty()),
            Some(text) if text != "-" => {
                let mut bytes = text.into_vec();
                bytes.extend((!args.no_newline).then_some(b'\n'));
                Box::new(io::Cursor::new(bytes))
            }
            _ => Box::new(io::stdin()),
        };
        Ok(self.report(
            &self
                .client
                .write(&args.name, input, args.close, args.timeout)?,
            "",
        )?)
    }

    fn update(&self, args: args::Update) -> Result<()> {
        let change = Change {
            clear: args.clear || args.replace,
            remove: args.remove,
            add: args.watches.list(),
        };
        let job = self.client.update(&args.name, change)?;
        let patterns: Vec<_> = job
            .watches
            .iter()
            .map(|watch| format!("`{}`", watch.pattern))
            .collect();
        let patterns = if patterns.is_empty() {
            "nothing".into()
        } else {
            patterns.join(", ")
        };
        Ok(self.report(&job, &format!("{} is watched for {patterns}", job.name))?)
    }

    fn clear(&self, names: &[String], all: bool) -> Result<()> {
        let cleared: Vec<_> = self
            .client
            .clear(names, all)?
            .into_iter()
            .map(|job| job.name)
            .collect();
        let text = if cleared.is_empty() {
            "no finished jobs".into()
        } else {
            format!("cleared {}", cleared.join(", "))
        };
        Ok(self.report(&json!({"cleared": cleared}), &text)?)
    }
}

/// The status of the job's command, as a shell reports it.
fn status_of(job: &Record) -> u8 {
    let status = job.exit_code.or(job.signal.map(|signal| 128 + signal));
    status.map_or(exit::UNKNOWN, |status| status as u8)
}

fn describe(job: &Record) -> String {
    format!("{}: {}", job.name, job.summary())
}

/// So that `| head` ends a stream that has gone quiet.
fn stdout_has_reader() -> bool {
    let stdout = io::stdout();
    let mut polled = [PollFd::new(&stdout, PollFlags::empty())];
    let _ = rustix::event::poll(&mut polled, Some(&Timespec::default()));
    !polled[0]
        .revents()
        .intersects(PollFlags::ERR | PollFlags::HUP)
}
