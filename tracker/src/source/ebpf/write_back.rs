//! What a reading of the process table makes of a process's entry. No I/O.

use super::complete::doubted;
use super::inherit::{EligibleChildren, PendingMarks, inherit};
use crate::config::Markers;
use crate::index::{Event, Index, Process};
use crate::source::scanner::{derive, newborn};
use crate::source::{Environment, Observation};
use tracker_common::{Carried, Doubts, Entry};

/// What the map of processes needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    Nothing,
    Amend,
    Insert,
}

pub struct WriteBack {
    pub entry: Entry,
    pub write: Write,
    /// The marks that the reading brought in, and the doubts that it raised.
    pub announcements: Vec<Event>,
    pub for_children: Option<PendingMarks>,
}

/// With `inherits`, even an entry that the probes hold to be whole is examined.
pub fn write_back(
    index: &Index,
    markers: &Markers,
    stored: Option<Entry>,
    inherits: Option<&[Carried]>,
    observation: &Observation,
) -> WriteBack {
    let (id, mut announcements) = (observation.id, Vec::new());
    let overtaken = stored.is_some_and(|stored| is_overtaken(&stored, index));
    let current = stored.filter(|_| !overtaken);
    let whole = current.filter(|entry| entry.flags & Entry::PARTIAL == 0);
    if let Some(entry) = whole.filter(|_| inherits.is_none()) {
        return WriteBack {
            entry,
            write: Write::Nothing,
            announcements,
            for_children: None,
        };
    }
    let known = current.or_else(|| index.get(id).map(Process::entry));
    let own = known.unwrap_or_else(|| newborn(index, observation, observation.ppid != 1));
    let (mut base, inherits) = (own, inherits.unwrap_or_default());
    if !inherit(&mut base, inherits, markers) {
        base = own;
        announcements.extend(doubted(inherits, id, Doubts::INCOMPLETE));
    }
    let mut entry = derive(
        |event| announcements.push(event),
        markers,
        base,
        observation,
    );
    if whole.is_some() && entry.keep.lifetime == 0 {
        // The probe saw the environment before a title could overwrite it.
        entry.keep = base.keep;
    }
    // No probe has kept the cgroup of a process with no entry up to date.
    entry.cgroup = base.cgroup * u64::from(stored.is_some());
    entry.flags &= !Entry::UNSTORED;
    entry.flags |= stored.map_or(Entry::SCANNED, |stored| stored.flags & Entry::SCANNED);
    if matches!(observation.environment, Environment::Stuck) {
        entry.flags |= Entry::PARTIAL;
    }
    if stored.is_some_and(|stored| hides_an_unexamined_exec(&stored, index, observation)) {
        entry.flags |= Entry::KEEP_UNKNOWN;
    }
    let write = match stored {
        Some(_) if whole.is_some_and(|whole| says_the_same(&whole, &entry)) => Write::Nothing,
        Some(_) => Write::Amend,
        None => Write::Insert,
    };
    let children = match base.flags & Entry::PARTIAL != 0 && base.execs > 0 {
        _ if overtaken => EligibleChildren::OfStaleEntry,
        true => EligibleChildren::OfPartialEntry,
        false => EligibleChildren::All,
    };
    WriteBack {
        entry,
        write,
        announcements,
        for_children: PendingMarks::new(stored.or(known).as_ref(), &entry, children),
    }
}

/// Whether the process execed after we read it and before we wrote `stored`. The probe then had no
/// entry to change, so only the index has heard of that exec.
fn is_overtaken(stored: &Entry, index: &Index) -> bool {
    index
        .get(stored.id())
        .is_some_and(|known| known.has(Entry::UNSTORED) && known.execs > stored.execs)
}

/// Whether the process has overwritten an environment that no probe has examined.
fn hides_an_unexamined_exec(stored: &Entry, index: &Index, observation: &Observation) -> bool {
    let name = index.get(stored.id()).map(|known| known.comm);
    let is_followed = stored.flags & Entry::SCANNED == 0;
    let is_unexamined = stored.flags & Entry::PARTIAL != 0
        || (is_followed && stored.execs == 0)
        || name.is_some_and(|name| !name.is_empty() && name != observation.comm);
    matches!(observation.environment, Environment::Overwritten(_))
        && observation.has_execed
        && is_unexamined
}

fn says_the_same(stored: &Entry, entry: &Entry) -> bool {
    stored.carried() == entry.carried()
        && entry.flags & Entry::PARTIAL == 0
        && (stored.flags ^ entry.flags) & Entry::KEEP_UNKNOWN == 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::index::{Comm, Sighting};
    use tracker_common::{FOREVER, ProcessId};

    const PARENT: u32 = 2;
    const PID: u32 = 3;
    const VALUES: &str = "abcdefghijklmnopq";
    const FLAGS: [(&str, u8); 4] = [
        ("PARTIAL", Entry::PARTIAL),
        ("UNSTORED", Entry::UNSTORED),
        ("SCANNED", Entry::SCANNED),
        ("PAST_UNKNOWN", Entry::PAST_UNKNOWN),
    ];

    /// A word is a flag, the number of execs, or a value of `TRACKER_JOB`, with `!` if it is kept.
    fn entry(markers: &Markers, pid: u32, text: &str) -> Option<Entry> {
        let mut entry = Entry {
            pid,
            ..bytemuck::Zeroable::zeroed()
        };
        for word in text.split_whitespace() {
            if let Some((_, flag)) = FLAGS.iter().find(|(name, _)| *name == word) {
                entry.flags |= flag;
            } else if let Ok(execs) = word.parse() {
                entry.execs = execs;
            } else {
                entry.add_marks(&[Carried {
                    mark: markers.mark("TRACKER_JOB", &word.as_bytes()[..1], 0)?,
                    kept_until: if word.ends_with('!') { FOREVER } else { 0 },
                    origin: 0,
                }]);
            }
        }
        (text != "-").then_some(entry)
    }

    fn describe(markers: &Markers, outcome: &WriteBack) -> String {
        let value = |mark| {
            let is_it = |&value: &u8| markers.mark("TRACKER_JOB", &[value], 0) == Some(mark);
            char::from(VALUES.bytes().find(is_it).unwrap())
        };
        let mut words = vec![format!("{:?}", outcome.write)];
        for carried in outcome.entry.carried() {
            let keep = if carried.kept_until == 0 { "" } else { "!" };
            words.push(format!("{}{keep}", value(carried.mark)));
        }
        let flags = FLAGS
            .iter()
            .filter(|(_, flag)| outcome.entry.flags & flag != 0);
        words.extend(flags.map(|(name, _)| name.to_string()));
        for event in &outcome.announcements {
            let Event::Marked { mark, doubts, .. } = *event else {
                panic!("{event:?}")
            };
            let doubt = if doubts.incomplete == 0 {
                "scanned"
            } else {
                "incomplete"
            };
            words.push(format!("{doubt}:{}", value(mark)));
        }
        words.extend(
            outcome
                .for_children
                .iter()
                .map(|marks| format!("to:{:?}", marks.children)),
        );
        words.join(" ")
    }

    #[test]
    fn what_a_reading_makes_of_an_entry() {
        let markers = Markers::new(&Config::default().markers, [1, 2]).unwrap();
        let full = "a b c d e f g h i j k l m n o p";
        // The stored entry | the index's | what it inherits | the parent's pid | the environment.
        // The parent in the index has the mark `p`.
        for (case, expected) in [
            ("a | a | - | 2 | TRACKER_JOB=b", "Nothing a"),
            ("a | a | | 2 | TRACKER_JOB=a", "Nothing a"),
            ("a! | a! | | 2 |", "Nothing a!"),
            ("a | a | | 2 | TRACKER_JOB=b", "Amend a b scanned:b to:All"),
            ("a | a | | 2 | TRACKER_KEEP=1", "Amend a! to:All"),
            ("b | b | a | 2 |", "Amend a b to:All"),
            ("b | b | a | 2 | TRACKER_KEEP=1", "Amend a! b! to:All"),
            ("a PARTIAL 1 | - | - | 2 |", "Amend a"),
            (
                "PARTIAL 1 | - | - | 2 | TRACKER_JOB=b",
                "Amend b scanned:b to:OfPartialEntry",
            ),
            (
                "PARTIAL 0 | - | - | 2 | TRACKER_JOB=b",
                "Amend b scanned:b to:All",
            ),
            ("a PARTIAL 1 | - | - | 2 | stuck", "Amend a PARTIAL"),
            (
                "a PARTIAL PAST_UNKNOWN | - | - | 2 |",
                "Amend a PAST_UNKNOWN",
            ),
            (
                "a SCANNED 0 | a b UNSTORED 1 | - | 2 |",
                "Amend a b SCANNED to:OfStaleEntry",
            ),
            ("- | - | - | 2 |", "Insert p SCANNED to:All"),
            ("- | - | - | 1 |", "Insert SCANNED"),
            (
                "- | - | - | 1 | TRACKER_JOB=a",
                "Insert a SCANNED scanned:a to:All",
            ),
            ("- | - | - | 1 | stuck", "Insert PARTIAL SCANNED"),
            ("- | a UNSTORED | - | 2 |", "Insert a SCANNED"),
            (
                &format!("{full} | - | q | 2 |"),
                &format!("Nothing {full} incomplete:q"),
            ),
            (
                &format!("{full} | - | | 2 | TRACKER_JOB=q"),
                &format!("Nothing {full} incomplete:q"),
            ),
        ] {
            let parts: Vec<_> = case.split('|').map(str::trim).collect();
            let [stored, known, inherits] = [0, 1, 2].map(|part| entry(&markers, PID, parts[part]));
            let mut index = Index::default();
            let parents = [1, PARENT].map(|pid| entry(&markers, pid, "p"));
            for entry in parents.into_iter().chain([known]).flatten() {
                index.apply(Event::Seen(
                    Process::new(&entry, Comm::default()),
                    Sighting::Snapshot,
                ));
            }
            let observation = Observation {
                id: ProcessId::new(PID, 0),
                ppid: parts[3].parse().unwrap(),
                uid: 0,
                comm: Comm::default(),
                kernel_thread: false,
                ending: false,
                has_execed: true,
                image: None,
                environment: match parts[4] {
                    "stuck" => Environment::Stuck,
                    text => Environment::Entries(markers.select(format!("{text}\0").as_bytes())),
                },
            };
            let inherits = inherits.as_ref().map(Entry::carried);
            let outcome = write_back(&index, &markers, stored, inherits, &observation);
            assert_eq!(describe(&markers, &outcome), expected, "{case}");
        }
    }
}
