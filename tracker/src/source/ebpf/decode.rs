//! From records on the ring to events of the index.

use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::complete::{Unfinished, doubt};
use super::inherit::inherit;
use super::losses::Suspects;
use crate::classify::origin::runs_a_command_line;
use crate::config::Markers;
use crate::index::{Comm, Event, Index, Process, Sighting, TestName};
use crate::model::{BootTime, Death, Details, Exit, Launch, Nesting, Sender, SentSignal};
use tracker_common::{
    Doubts, Entry, ExitDetails, LabelEvent, LaunchEvent, MarkEvent, MarkId, MarkRecord, NestEvent,
    ProcessEvent, SignalEvent, kind,
};

/// From the report of an exit to the last thing that the process does.
const LONGEST_EXIT: Duration = Duration::from_secs(10);

pub fn apply(
    record: &[u8],
    index: &mut Index,
    markers: &Markers,
    unfinished: &mut Unfinished,
    suspects: &mut Suspects,
) {
    if read::<u32>(record) == kind::LAUNCH {
        let mut launch = launch(&read(record));
        launch.execs = index.get(launch.by).map(|process| process.execs);
        let before = index
            .launch(launch.by)
            .filter(|before| before.by == launch.by);
        launch.follows_a_shell = before.is_some_and(|before| runs_a_command_line(&before.argv()));
        return index.apply(Event::Launched(launch));
    }
    if read::<u32>(record) == kind::NEST {
        let event: NestEvent = read(record);
        let levels = event.levels.iter().take(event.depth as usize);
        let nesting = Nesting::new(levels.map(|&[namespace, pid]| (namespace, pid)));
        return index.apply(Event::Placed(event.id, nesting));
    }
    if read::<u32>(record) == kind::LABEL {
        let event: LabelEvent = read(record);
        let value = event.value.split(|&byte| byte == 0).take(1);
        let parts = value.map(|value| (event.position, value));
        if let Some(test) = TestName::new(BootTime::from_nanos(event.time), parts) {
            index.apply(Event::Labelled(event.id, test));
        }
        return;
    }
    if read::<u32>(record) == kind::SIGNAL {
        let event: SignalEvent = read(record);
        // Each of our reaps notes its own signals, with the reason.
        if event.sender_pid != std::process::id() {
            index.apply(Event::Signalled(event.target, signal(&event, index)));
        }
        return;
    }
    if read::<u32>(record) == kind::MARK {
        let MarkEvent {
            ownership, record, ..
        } = read(record);
        index.apply(marked(ownership.mark, &record));
        if ownership.owner.pid != 0 {
            index.apply(Event::Owned(ownership));
        }
        return;
    }
    let ProcessEvent {
        kind,
        status,
        comm,
        mut entry,
    } = read(record);
    let (id, comm) = (entry.id(), Comm::new(bytemuck::bytes_of(&comm)));
    let unstored = entry.flags & Entry::UNSTORED != 0;
    let event = match kind {
        kind::FORK | kind::EXEC => {
            let forked = kind == kind::FORK;
            if unstored {
                if forked {
                    // It has marks only if the map had its parent, and no room for it.
                    doubt(index, entry.carried(), id, Doubts::INCOMPLETE);
                }
                follow_unstored(&mut entry, index, markers, forked);
            }
            keep_what_we_added(&mut entry, index);
            unfinished.note(entry.pid, entry.flags);
            if forked && entry.flags & Entry::PAST_UNKNOWN != 0 {
                // The probe may have flagged the parent too.
                unfinished.note(entry.parent, entry.flags);
            }
            let mut process = Process::new(&entry, comm);
            if forked && status == ProcessEvent::ON_THE_HOST {
                process.nesting = Nesting::host();
            }
            Event::Seen(
                process,
                if forked {
                    Sighting::Fork
                } else {
                    Sighting::Exec
                },
            )
        }
        kind::EXIT => {
            if unstored {
                // We may have written its entry just after the probe looked for one.
                unfinished.dead.push(id);
            }
            if let Some(process) = index.get(id) {
                suspects.note_exit(process);
            }
            unfinished.pids.remove(&id.pid);
            Event::Exited {
                id,
                comm: Some(comm),
                exit: exit(status, bytemuck::cast(entry.marks[0])),
            }
        }
        kind::MOVE => Event::Moved {
            id,
            cgroup: entry.cgroup,
        },
        kind::RENAME => Event::Renamed { id, comm },
        _ => return,
    };
    index.apply(event);
}

fn exit(status: u32, details: ExitDetails) -> Exit {
    let is_told = details.time != 0;
    Exit {
        status: Some(status as i32),
        at: is_told.then_some(BootTime::from_nanos(details.time)),
        cpu: is_told.then_some(Duration::from_nanos(details.cpu_nanos)),
        uid: is_told.then_some(details.uid),
        is_oom_victim: details.is_oom_victim != 0,
    }
}

fn signal(event: &SignalEvent, index: &Index) -> SentSignal {
    let is_just_before = |at: BootTime| BootTime::from_nanos(event.time) <= at + LONGEST_EXIT;
    let sender = |pid| {
        let known = index.by_pid(pid).filter(|it| it.id.start <= event.time);
        // One that signals on its way out, as a parent's death does, may have been reported gone.
        let has_pid = |death: &Death| death.of.process.id.pid == pid;
        let ended = || {
            index
                .deaths()
                .latest(has_pid)
                .filter(|it| is_just_before(it.at))
        };
        let unknown = || {
            let entry = Entry {
                pid,
                start: event.time,
                ..Entry::zeroed()
            };
            index.remember(Process::new(&entry, Comm::default()))
        };
        let mut sender = (known.map(|process| index.remember(process.clone())))
            .or_else(|| Some(ended()?.of.clone()))
            .unwrap_or_else(unknown);
        sender.process.uid = event.sender_uid;
        Sender::Process(Arc::new(sender))
    };
    SentSignal {
        number: event.signal as i32,
        at: BootTime::from_nanos(event.time),
        sender: match event.sender_pid {
            0 => Sender::Kernel,
            pid => sender(pid),
        },
    }
}

fn launch(event: &LaunchEvent) -> Launch {
    let split = event.text.split_at_checked(event.directory_bytes.into());
    let (names, arguments) = split.unwrap_or_default();
    let mut directory = Vec::with_capacity(names.len());
    for name in names.rsplit(|&byte| byte == 0).skip(1) {
        directory.push(b'/');
        directory.extend(name);
    }
    if directory.is_empty() {
        directory.push(b'/');
    }
    let is_command_cut = event.command_bytes as usize > LaunchEvent::COMMAND_BYTES;
    let len = (event.command_bytes as usize).min(LaunchEvent::COMMAND_BYTES);
    let mut command = arguments.get(..len).unwrap_or_default();
    if is_command_cut {
        // Half a word may be half a secret, which no rule of redaction would know.
        let is_gap = |byte: &u8| *byte == 0 || byte.is_ascii_whitespace();
        command = &command[..command.iter().rposition(is_gap).unwrap_or(0)];
    }
    let terminal = bytemuck::bytes_of(&event.terminal);
    let terminal = match terminal.strip_prefix(b"pts") {
        Some(number) => Comm::new(&[b"pts/", number].concat()),
        None => Comm::new(terminal),
    };
    Launch {
        by: event.id,
        at: BootTime::from_nanos(event.time),
        execs: None,
        follows_a_shell: false,
        uid: event.uid,
        command: Details::command_from(command),
        is_command_cut,
        directory: (event.has_directory != 0).then(|| directory.into()),
        terminal: (!terminal.is_empty()).then_some(terminal),
    }
}

/// Nanoseconds since boot, if the record is of a fork.
pub fn fork_time(record: &[u8]) -> Option<u64> {
    (read::<u32>(record) == kind::FORK).then(|| read::<ProcessEvent>(record).entry.start)
}

pub fn marked(mark: MarkId, record: &MarkRecord) -> Event {
    Event::Marked {
        mark,
        value: Some(record.value.bytes().into()),
        began: record.began,
        doubts: record.doubts,
    }
}

/// The probes know no history of a process that is not in the map, so the index supplies it.
fn follow_unstored(entry: &mut Entry, index: &mut Index, markers: &Markers, forked: bool) {
    let before = index.get(if forked {
        entry.parent_id()
    } else {
        entry.id()
    });
    let Some(before) = before else {
        return;
    };
    let reported = *entry;
    entry.flags |= before.flags & (Entry::PAST_UNKNOWN | Entry::LONG_VALUE);
    if forked || entry.keep.lifetime == before.keep.lifetime {
        entry.keep = before.keep;
    }
    let fit = if forked {
        entry.add_marks(&before.marks)
    } else {
        entry.execs = before.execs.saturating_add(1);
        inherit(entry, &before.marks, markers)
    };
    if !fit {
        doubt(index, reported.carried(), entry.id(), Doubts::INCOMPLETE);
    }
}

/// While the event waited on the ring, we may have added marks to the entry that it reports.
fn keep_what_we_added(entry: &mut Entry, index: &Index) {
    let known = index.get(entry.id());
    if let Some(known) = known.filter(|known| known.execs == entry.execs) {
        let reported = *entry;
        entry.mark_count = 0;
        entry.add_marks(&known.marks);
        entry.add_marks(reported.carried());
    }
}

/// A record may be shorter than its type, which leaves the rest zero.
fn read<T: Pod>(record: &[u8]) -> T {
    let (mut value, len) = (<T as Zeroable>::zeroed(), record.len().min(size_of::<T>()));
    bytemuck::bytes_of_mut(&mut value)[..len].copy_from_slice(&record[..len]);
    value
}
