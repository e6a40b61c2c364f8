//! How the answer of `why` reads.

use crate::cli::text::{Column, Page, Table, Tone, columns, count, lines, paragraphs, word};
use crate::protocol::{
    AncestorInfo, Basis, Ended, Explanation, Explanations, Fate, MarkInfo, Origin, OriginKind,
    Reason,
};

/// `stop` is the command that would stop them, if any would.
pub fn text(page: &Page, found: &Explanations, stop: Option<String>) -> String {
    let more = (found.more > 0).then(|| {
        format!(
            "and {}",
            count(found.more, "more process", "more processes")
        )
    });
    let withheld = found
        .withheld
        .then(|| "and another user's process, which root can see".into());
    let explained = found.processes.iter().map(|one| explain(page, one));
    paragraphs(
        explained
            .chain(more)
            .chain(withheld)
            .chain([ending(page, &found.processes, stop)]),
    )
}

fn ending(page: &Page, explained: &[Explanation], stop: Option<String>) -> String {
    let (first, pronoun) = match explained {
        [] | [Explanation { ended: Some(_), .. }, ..] => return String::new(),
        [only] => (only, "it"),
        [first, ..] => (first, "them"),
    };
    let Some(stop) = stop else {
        let why = first
            .left
            .as_ref()
            .map(|left| left.why.clone().unwrap_or_else(|| word(left.reason)));
        let why = why.map(|why| format!(": {why}")).unwrap_or_default();
        return page.prose(&format!("No reap would stop {pronoun}{why}."));
    };
    let is_explained = |&pid: &u32| explained.iter().any(|one| one.process.pid == pid);
    let top = first
        .leak
        .as_ref()
        .map(|leak| leak.pid)
        .filter(|pid| !is_explained(pid));
    let whole = top.map(|pid| {
        (
            "To stop the whole leak:".into(),
            format!("tracker reap --under {pid}"),
        )
    });
    page.fields(&Vec::from_iter(
        whole
            .into_iter()
            .chain([(format!("To stop {pronoun}:"), stop)]),
    ))
}

fn explain(page: &Page, explanation: &Explanation) -> String {
    let Explanation { process, leak, .. } = explanation;
    let (whereabouts, started) = (&process.whereabouts, &process.started);
    let uses = process.usage.as_ref().map(|usage| {
        let memory = columns::memory_and_swap(usage.memory_bytes, usage.swap_bytes);
        format!("{memory}, {} of CPU", columns::cpu_time(usage.cpu_ms))
    });
    let pane_by_pid = || Some(format!("that of pid {}", whereabouts.pane_pid?));
    let leak = leak.as_ref().map(|leak| {
        let state = format!("{} for {}", word(leak.state), page.age(&leak.since));
        match leak.pid == process.pid {
            true => state,
            false => format!("{state}, as a part of the leak {}", leak.pid),
        }
    });
    let known = [
        (
            "process",
            Some(format!("{} {}", process.pid, process.shown_command())),
        ),
        ("user", Some(page.user(process.uid))),
        (
            "started",
            Some(format!("{}, {} ago", page.time(started), page.age(started))),
        ),
        ("directory", whereabouts.directory.clone()),
        ("pane", page.pane(whereabouts).or_else(pane_by_pid)),
        ("uses", uses),
        ("ports", columns::ports(&process.usage)),
        ("cgroup", process.cgroup.as_deref().map(String::from)),
        ("container", columns::place(&explanation.place)),
        ("origin", explanation.origin.as_ref().map(origin)),
        ("leak", leak),
    ];
    let mut fields = Vec::from_iter(
        known
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    for (fate, mark) in explanation.jobs.iter().zip(&process.marks) {
        let id = fate
            .id
            .as_ref()
            .map(|id| format!("{id} "))
            .unwrap_or_default();
        let (user, owner) = (page.user(fate.job.uid), word(fate.owner));
        fields.push((
            "job",
            format!("{id}{} (of {user}, owner {owner})", fate.job),
        ));
        fields.push(("", consequence(page, fate, mark)));
    }
    if let Some(ended) = &explanation.ended {
        fields.extend(process.marks.iter().map(|mark| ("job", job(mark))));
        fields.extend(end(page, ended));
    } else if explanation.jobs.is_empty() {
        fields.push((
            "job",
            "none: it carries no mark, so no reap of a job would stop it".into(),
        ));
    }
    if process.value_too_long {
        let bytes = tracker_common::MAX_VALUE_BYTES;
        let note = format!(
            "it was started with a marker's value of over {bytes} bytes, which makes no job"
        );
        fields.push(("warning", note));
    }
    paragraphs([page.fields(&fields), ancestors(page, explanation)])
}

fn job(mark: &MarkInfo) -> String {
    let id = mark.id.as_ref().map(|id| format!("{id} "));
    format!("{}{}={}", id.unwrap_or_default(), mark.name, mark.value)
}

fn end(page: &Page, ended: &Ended) -> Vec<(&'static str, String)> {
    let status = match (ended.status.exit_code, ended.status.signal) {
        (Some(code), _) => format!(", with status {code}"),
        (_, Some(signal)) => format!(", by signal {signal}"),
        (None, None) => String::new(),
    };
    let (time, age) = (page.time(&ended.time), page.age(&ended.time));
    let mut fields = vec![("ended", format!("{time}, {age} ago{status}"))];
    fields.extend(
        ended
            .cpu_ms
            .map(|cpu| ("used", format!("{} of CPU", columns::cpu_time(cpu)))),
    );
    fields.push(("cause", ended.cause.clone()));
    if let Some(reap) = &ended.reap {
        let (trigger, user) = (word(reap.trigger), page.user(reap.uid));
        fields.push((
            "reap",
            format!("{reap} (trigger {trigger}, with the rights of {user})"),
        ));
    }
    if let Some(sender) = &ended.sender {
        let role = if ended.reap.is_some() {
            "asked by"
        } else {
            "sender"
        };
        let (command, user) = (
            sender.command.as_deref().unwrap_or("?"),
            page.user(sender.uid),
        );
        fields.push(match sender.pid {
            Some(pid) => (role, format!("{pid} {command} (of {user})")),
            None => (role, format!("a process of {user} that you may not see")),
        });
        fields.extend(
            sender
                .jobs
                .iter()
                .map(|mark| ("", format!("in the job {}", job(mark)))),
        );
    }
    fields
}

fn origin(origin: &Origin) -> String {
    let state = match origin.ended {
        Some(true) => ", which has ended",
        Some(false) => ", which is still there",
        None => "",
    };
    let name = &origin.name;
    match origin.kind {
        OriginKind::Pane => format!("a pane ({name}){state}"),
        OriginKind::Login => format!("a login ({name}){state}"),
        OriginKind::Cron => format!("a cron run ({name}){state}"),
        kind => format!("the {} {name}{state}", word(kind)),
    }
}

fn ancestors(page: &Page, explanation: &Explanation) -> String {
    if explanation.ancestors.is_empty() {
        return String::new();
    }
    let state = |ancestor: &AncestorInfo| match ancestor.exited {
        true => ("exited".into(), Tone::Faint),
        false => ("alive".into(), Tone::Plain),
    };
    let table = Table::new(&explanation.ancestors)
        .column(Column::number("STARTED BY"), |ancestor| {
            ancestor.pid.to_string()
        })
        .column(Column::text("STATE"), state)
        .column(columns::AGE, |ancestor| page.age(&ancestor.started))
        .column(Column::COMMAND, |ancestor| {
            ancestor.label.as_deref().unwrap_or("?").to_owned()
        });
    let caveat = "Its birth was not seen, so the first of these may only have adopted it.";
    let caveat = (explanation.basis == Basis::Scan).then(|| page.toned(caveat, Tone::Faint));
    lines([table.render(page), caveat.unwrap_or_default()])
}

fn consequence(page: &Page, fate: &Fate, mark: &MarkInfo) -> String {
    let why = match (fate.stopped, fate.reason) {
        (Some(true), _) => {
            return match &fate.left_unattended {
                Some(why) => {
                    format!("a named reap would stop it, but no sweep, policy or hook: {why}")
                }
                None => "a reap would stop it: it carries the mark, and nothing keeps or spares it"
                    .into(),
            };
        }
        (_, Some(Reason::Kept)) => {
            let until = mark
                .kept_until
                .as_ref()
                .map(|time| format!(" until {}", page.time(time)))
                .unwrap_or_default();
            format!(
                "kept{until}, by an entry that pid {} brought in",
                mark.kept_by.unwrap_or_default()
            )
        }
        (_, Some(Reason::Spared)) => {
            format!("spared, as {}", fate.why.as_deref().unwrap_or_default())
        }
        (_, Some(Reason::Protected)) => {
            "protected, as pid 1, the daemon, or an ancestor or reader of this command".into()
        }
        (_, Some(reason)) => word(reason),
        (_, None) => return "whether a reap would stop it is unknown: it could not be read".into(),
    };
    format!("a reap would leave it: {why}")
}
