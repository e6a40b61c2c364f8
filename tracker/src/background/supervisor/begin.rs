//! From a [`JobSpec`] to a running [`Supervisor`]. Whatever can be refused is refused before the
//! command starts.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use super::capture::Capture;
use super::events::{Event, Events};
use super::spawn::{Pipes, spawn};
use super::{Supervisor, control};
use crate::background::log::{PerStream, Stream};
use crate::background::members::Members;
use crate::background::notice::Notice;
use crate::background::process::HeldProcess;
use crate::background::program::Recipe;
use crate::background::record::{Record, StoppedBy, VERSION, timestamp};
use crate::background::spec::{Adoption, JobSpec, Work};
use crate::background::store::Store;
use crate::background::terminal::{self, Recorder};
use crate::background::watch::{Change, Watches};
use crate::background::{Refused, fresh_id};
use crate::classify::{escape, redact};
use crate::launch::{Meter, shown_command};

const LONGEST_NAME: usize = 64;

pub fn begin(
    mut spec: JobSpec,
    store: Store,
    inherited: Vec<OwnedFd>,
    mut members: Members,
) -> Result<Supervisor> {
    let mut pipes = take_pipes(&spec.work, inherited);
    let mut watches = Watches::default();
    watches.change(Change {
        add: spec.watches.clone(),
        ..Change::default()
    })?;
    let dir = directory(&spec)?;
    let mut record = new_record(&spec, &dir, &watches)?;
    let ends_with = spec.ends_with.map(|pid| {
        HeldProcess::open(pid)?.with_context(|| {
            Refused::new(format!(
                "process {pid}, which the job is to end with, is not running"
            ))
        })
    });
    let ends_with = ends_with.transpose()?;
    if let Work::Command(program) = &spec.work {
        (record.pty, record.limits) = (program.pty, program.limits);
        record.recipe = Some(Recipe::new(program, &dir, ends_with.as_ref())?);
    }
    let adopted = match &spec.work {
        Work::Adopted(adoption) => examine(adoption, &mut record)?,
        Work::Command(_) => None,
    };
    let mut events = Events::new()?;

    let (mut job, lock) = store.add(record)?;
    let abandon = |_: &anyhow::Error| drop(fs::remove_dir_all(&job.dir));
    let listener = control::listen(&job.dir).inspect_err(abandon)?;
    members.save_rules(&job).inspect_err(abandon)?;
    if job.record.pty {
        terminal::create_raw_log(&job.dir).inspect_err(abandon)?;
    }
    let mut meter = None;
    let mut launch = |record: &Record| {
        let (launch, report) = (members.launch(record)?, events.reporter());
        if !record.limits.is_empty() {
            let on_excess = |exceeded| report(Event::Exceeded(exceeded));
            meter = Some(Meter::start(&launch, record.limits, on_excess)?);
        }
        anyhow::Ok(launch)
    };
    let child = match &spec.work {
        Work::Adopted(adoption) => {
            if let Some(process) = &adopted {
                members.adopt(&job.record, process).inspect_err(abandon)?;
            }
            let (members, exit, pid) = (members.clone(), adoption.exit, adoption.pid);
            events
                .spawn(move || Event::Exited(exit.unwrap_or_else(|| members.wait(pid, adopted))))?;
            None
        }
        Work::Command(program) => match spawn(
            &*launch(&job.record).inspect_err(abandon)?,
            program,
            &dir,
            &mut pipes,
        ) {
            Ok(pid) => {
                job.record.pid = Some(pid);
                job.record.identity = HeldProcess::open(pid)
                    .ok()
                    .flatten()
                    .and_then(|process| process.identity().ok());
                Some(pid)
            }
            Err(error) => {
                let error = program.explain(&error);
                job.record.error = Some(error.clone());
                job.record.finish();
                job.save()?;
                Notice::of_end(&job.record).map(|notice| store.notices().push(&notice));
                store.prune()?;
                bail!(Refused::new(error));
            }
        },
    };

    // The job runs now, so a failure here is no reason to give it up.
    let _ = env::set_current_dir("/");
    for pipe in pipes.output.0.iter().chain([&pipes.stdin]).flatten() {
        let _ = rustix::io::ioctl_fionbio(pipe, true);
    }
    let terminal = pipes.terminal.map(|slave| Recorder::new(&job.dir, slave));
    let mut capture = Capture::new(&job.dir, pipes.output, terminal, watches);
    if let Work::Adopted(Adoption { earlier, .. }) = &spec.work {
        Stream::BOTH
            .into_iter()
            .for_each(|stream| capture.record(stream, &earlier[stream]));
    }
    events.listen(listener, child)?;
    if let Some(process) = ends_with {
        events.spawn(move || {
            process.wait();
            Event::Stop(StoppedBy::EndsWith)
        })?;
    }
    spec.dir = Some(dir.into());
    Ok(Supervisor {
        // An adoption holds earlier output, which is in the log by now.
        spec: matches!(spec.work, Work::Command(_)).then_some(spec),
        meter,
        ..Supervisor::new(store, job, lock, members, capture, pipes.stdin, events)
    })
}

/// Picks out an adopted process's pipes, and closes the other inherited descriptors.
fn take_pipes(work: &Work, mut inherited: Vec<OwnedFd>) -> Pipes {
    let Work::Adopted(adoption) = work else {
        return Pipes::default();
    };
    let mut take = |number| {
        inherited
            .extract_if(.., |fd| Some(fd.as_raw_fd()) == number)
            .next()
    };
    Pipes {
        stdin: take(adoption.stdin),
        output: PerStream(adoption.output.0.map(take)),
        terminal: None,
    }
}

pub fn directory(spec: &JobSpec) -> Result<PathBuf> {
    let Some(dir) = spec.dir.as_deref().map(Path::new) else {
        return env::current_dir().context(Refused::new("cannot use the current directory"));
    };
    let unusable = || Refused::new(format!("cannot use the directory `{}`", dir.display()));
    if let Work::Command(_) = spec.work {
        // The dot makes this fail for a file, and for a directory that may not be entered.
        fs::metadata(dir.join(".")).with_context(unusable)?;
    }
    std::path::absolute(dir).with_context(unusable)
}

fn check_name(what: &str, name: &str) -> Result<()> {
    let is_plain = escape::printable(name) == name && name.trim() == name;
    ensure!(
        is_plain && (1..=LONGEST_NAME).contains(&name.len()),
        Refused::new(format!(
            "{what} has 1 to {LONGEST_NAME} bytes, no control characters, and no space at either end"
        ))
    );
    Ok(())
}

fn new_record(spec: &JobSpec, dir: &Path, watches: &Watches) -> Result<Record> {
    check_name("a job's name", &spec.name)?;
    spec.inbox
        .iter()
        .try_for_each(|inbox| check_name("an inbox's name", inbox))?;
    let (id, now) = (fresh_id()?, timestamp(SystemTime::now()));
    let command = match &spec.work {
        Work::Command(program) => shown_command(&program.argv),
        Work::Adopted(adoption) => redact::command_line(adoption.command.as_slice()),
    };
    Ok(Record {
        version: VERSION,
        mark: format!("{}-{id}", spec.name),
        id,
        name: spec.name.clone(),
        command,
        dir: dir.to_string_lossy().into(),
        scope: spec.scope.clone(),
        supervisor_pid: Some(std::process::id()),
        created: now.clone(),
        started: now,
        kept: spec.keep,
        inbox: spec.inbox.clone(),
        on_end: spec.on_end,
        watches: watches.list(),
        ..Record::default()
    })
}

/// Fills in what is known of the process to adopt. Returns it if it still runs.
fn examine(adoption: &Adoption, record: &mut Record) -> Result<Option<HeldProcess>> {
    (record.adopted, record.pid) = (true, Some(adoption.pid));
    let process = match adoption.exit {
        None => HeldProcess::open(adoption.pid)?,
        Some(_) => None,
    };
    if let Some(process) = &process {
        process.check_owner()?;
        record.identity = Some(process.identity()?);
        record.started = timestamp(process.started());
        if adoption.command.is_none() {
            record.command = process.command();
        }
    }
    if let Some(started) = adoption.started {
        ensure!(
            started <= SystemTime::now(),
            Refused::new("the start time lies in the future")
        );
        record.started = timestamp(started);
    }
    Ok(process)
}
