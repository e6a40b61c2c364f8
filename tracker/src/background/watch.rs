//! Log watches: which lines of a job's output become notices, and how often. No I/O or clock.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Refused;
use super::lines::Block;
use super::log::{PerStream, Stream, Streams};
use super::matcher::{Matcher, Pattern};
use super::notice::{Attention, Event};

const MOST_WATCHES: usize = 20;
const COOLDOWN: Duration = Duration::from_secs(15);
const NOTICES_A_MINUTE: usize = 20;
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct Watch {
    /// Text to look for in each line, up to 500 characters.
    pub pattern: String,
    /// Read the pattern as a regular expression.
    #[serde(default)]
    pub regex: bool,
    #[serde(default)]
    pub stream: Streams,
    /// Give a notice again, at most every 15 s, instead of once.
    #[serde(default)]
    pub repeat: bool,
    #[serde(default)]
    pub attention: Attention,
}

/// Applied in the order of its fields, and entirely or not at all.
#[derive(Default, Serialize, Deserialize)]
pub struct Change {
    pub clear: bool,
    /// The patterns of watches to remove.
    pub remove: Vec<String>,
    /// One that is set already is armed again.
    pub add: Vec<Watch>,
}

struct Entry {
    watch: Watch,
    pattern: Pattern,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Armed,
    CoolingUntil(Instant),
    Spent,
}

#[derive(Default)]
pub struct Watches {
    entries: Vec<Entry>,
    /// The armed entries of each stream and their matcher. The others cost nothing.
    armed: PerStream<Option<(Vec<usize>, Matcher)>>,
    recent_notices: VecDeque<Instant>,
    held_back: Option<HeldBack>,
    last_report: Option<Instant>,
}

struct HeldBack {
    count: u64,
    attention: Attention,
    report_at: Instant,
}

impl Watches {
    pub fn list(&self) -> Vec<Watch> {
        self.entries
            .iter()
            .map(|entry| entry.watch.clone())
            .collect()
    }

    pub fn change(&mut self, mut change: Change) -> Result<()> {
        let is_set = |pattern: &String| {
            self.entries
                .iter()
                .any(|entry| entry.watch.pattern == *pattern)
        };
        if let Some(unknown) = change.remove.iter().find(|pattern| !is_set(pattern)) {
            return Err(Refused::new(format!("no watch has the pattern `{unknown}`")).into());
        }
        for watch in &mut change.add {
            watch.attention = watch.attention.at_least_context();
        }
        let stays = |Entry { watch, .. }: &Entry| {
            !change.clear && !change.remove.contains(&watch.pattern) && !change.add.contains(watch)
        };
        let count = self.entries.iter().filter(|entry| stays(entry)).count() + change.add.len();
        ensure!(
            count <= MOST_WATCHES,
            Refused::new(format!(
                "a job has at most {MOST_WATCHES} watches, not {count}"
            ))
        );
        let mut added = Vec::new();
        for watch in change.add.iter().cloned() {
            let pattern = Pattern::new(&watch.pattern, watch.regex)?;
            added.push(Entry {
                watch,
                pattern,
                state: State::Armed,
            });
        }
        self.entries.retain(stays);
        self.entries.extend(added);
        self.arm();
        Ok(())
    }

    fn arm(&mut self) {
        self.armed = PerStream::from_fn(|stream| {
            let (indices, patterns): (Vec<_>, Vec<_>) = (self.entries.iter().enumerate())
                .filter(|(_, entry)| {
                    entry.state == State::Armed && entry.watch.stream.holds(stream)
                })
                .map(|(index, entry)| (index, &entry.pattern))
                .unzip();
            // Each pattern fits its share of the matcher's size limit, so together they fit too.
            (!indices.is_empty()).then(|| Some((indices, Matcher::new(&patterns).ok()?)))?
        });
    }

    pub fn search(
        &mut self,
        stream: Stream,
        block: Block,
        now: Instant,
    ) -> Vec<(Attention, Event)> {
        let Some((indices, matcher)) = &mut self.armed[stream] else {
            return Vec::new();
        };
        let hits: Vec<_> = matcher
            .search(block)
            .into_iter()
            .map(|hit| (indices[hit.pattern], hit.line))
            .collect();
        if hits.is_empty() {
            return Vec::new();
        }
        let mut events = Vec::new();
        for (index, line) in hits {
            let Entry { watch, state, .. } = &mut self.entries[index];
            *state = if watch.repeat {
                State::CoolingUntil(now + COOLDOWN)
            } else {
                State::Spent
            };
            let (attention, pattern) = (watch.attention, watch.pattern.clone());
            if self.admit(attention, now) {
                events.push((
                    attention,
                    Event::Match {
                        pattern,
                        stream,
                        line,
                    },
                ));
            }
        }
        self.arm();
        events
    }

    /// Whether one more notice fits in the last minute. If not, counts it as held back.
    fn admit(&mut self, attention: Attention, now: Instant) -> bool {
        self.recent_notices.retain(|&at| now < at + MINUTE);
        if self.recent_notices.len() < NOTICES_A_MINUTE {
            self.recent_notices.push_back(now);
            return true;
        }
        let report_at = self
            .last_report
            .unwrap_or(self.recent_notices[0])
            .max(self.recent_notices[0])
            + MINUTE;
        let held = self.held_back.get_or_insert(HeldBack {
            count: 0,
            attention,
            report_at,
        });
        held.count += 1;
        held.attention = held.attention.max(attention);
        false
    }

    /// When [`Self::tick`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        let cooldowns = self.entries.iter().filter_map(|entry| match entry.state {
            State::CoolingUntil(at) => Some(at),
            _ => None,
        });
        cooldowns
            .chain(self.held_back.as_ref().map(|held| held.report_at))
            .min()
    }

    pub fn tick(&mut self, now: Instant) -> Option<(Attention, Event)> {
        self.deadline().filter(|&deadline| deadline <= now)?;
        for entry in &mut self.entries {
            if matches!(entry.state, State::CoolingUntil(at) if at <= now) {
                entry.state = State::Armed;
            }
        }
        self.arm();
        self.held_back
            .as_ref()
            .filter(|held| held.report_at <= now)?;
        self.last_report = Some(now);
        self.report_held_back()
    }

    pub fn report_held_back(&mut self) -> Option<(Attention, Event)> {
        self.held_back
            .take()
            .map(|held| (held.attention, Event::HeldBack { count: held.count }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Prints `line` once a second, and returns each notice with its second.
    fn simulate(add: Vec<Watch>, line: &str, seconds: u64) -> Vec<(u64, Event)> {
        let (mut watches, start) = (Watches::default(), Instant::now());
        watches
            .change(Change {
                add,
                ..Change::default()
            })
            .unwrap();
        let mut notices = Vec::new();
        for second in 0..seconds {
            let now = start + Duration::from_secs(second);
            let mut events = Vec::from_iter(watches.tick(now));
            events.extend(watches.search(Stream::Stdout, Block::whole(line.as_bytes()), now));
            notices.extend(events.into_iter().map(|(_, event)| (second, event)));
        }
        notices
    }

    fn watch(pattern: impl ToString, repeat: bool) -> Watch {
        Watch {
            pattern: pattern.to_string(),
            repeat,
            ..Watch::default()
        }
    }

    #[test]
    fn fires_once_or_after_each_cooldown() {
        for (repeat, expected) in [(false, &[0][..]), (true, &[0, 15, 30])] {
            let notices = simulate(vec![watch("x", repeat)], "x\nx", 40);
            assert_eq!(
                Vec::from_iter(notices.iter().map(|notice| notice.0)),
                expected
            );
        }
    }

    #[test]
    fn holds_back_all_but_twenty_a_minute_and_says_how_many() {
        let letters = "abcdefghij";
        let notices = simulate(
            letters.chars().map(|c| watch(c, true)).collect(),
            letters,
            121,
        );
        let (matches, reports): (Vec<_>, Vec<_>) = notices
            .into_iter()
            .partition(|(_, event)| matches!(event, Event::Match { .. }));
        let seconds = Vec::from_iter(matches.iter().map(|notice| notice.0));
        assert_eq!(
            seconds,
            [0, 15, 60, 75, 120].map(|second| [second; 10]).concat()
        );
        assert_eq!(
            reports,
            [60, 120].map(|second| (second, Event::HeldBack { count: 20 }))
        );
    }
}
