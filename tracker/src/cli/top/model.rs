//! What `top` shows, and what keys and answers do to it. No I/O and no clock.

use std::cmp::Reverse;
use std::time::Instant;

use clap::ValueEnum;
use foldhash::HashMap;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::item::{Item, Key};
use super::worker::{Answer, Request, Update};
use crate::cli::overview::Overview;
use crate::cli::verdict;
use crate::protocol::{SortKey, Tree, Verdict, sort_leaks};

/// The rows that a page key scrolls the processes by.
const PAGE: usize = 5;
const MAX_FILTER_BYTES: usize = 256;

/// From `Previewing` on, a mode holds its row, so no update can change which one is reaped.
pub enum Mode {
    Browsing,
    Filtering,
    Previewing(Key),
    Confirming(Key, Box<Verdict>),
    Reaping(Key),
}

pub struct Model {
    pub mode: Mode,
    pub sort: SortKey,
    pub filter: String,
    pub overview: Overview,
    pub pane_names: HashMap<u32, String>,
    /// Of one CPU, since the update before.
    pub cpu_percent: HashMap<Key, u64>,
    /// That of the selected row.
    pub tree: Option<Box<Tree>>,
    /// The rows of the tree or the preview that are scrolled away.
    pub scroll: usize,
    /// The result of what the user did last.
    pub message: Option<String>,
    /// Why the rows may be stale or incomplete.
    pub trouble: Option<String>,
    pub has_quit: bool,
    /// The row that the user chose. Until they do, or once it has gone, the first one is selected.
    chosen: Option<Key>,
    /// The row whose tree has been asked for, and whether that was since the last update.
    tree_of: Option<(Key, bool)>,
    updated: Option<Instant>,
    pending: Option<Request>,
}

impl Model {
    pub fn new(sort: SortKey) -> Self {
        Self {
            mode: Mode::Browsing,
            sort,
            filter: String::new(),
            overview: Overview::default(),
            pane_names: HashMap::default(),
            cpu_percent: HashMap::default(),
            tree: None,
            scroll: 0,
            message: None,
            trouble: None,
            has_quit: false,
            chosen: None,
            tree_of: None,
            updated: None,
            pending: None,
        }
    }

    /// The rows that pass the filter, leaks first, and the position of the selected one.
    pub fn shown(&self) -> (Vec<Item<'_>>, usize) {
        let filter = self.filter.to_lowercase();
        let passes =
            |item: &Item| filter.is_empty() || item.words().to_lowercase().contains(&filter);
        let shown = Vec::from_iter(items(&self.overview).filter(passes));
        let chosen = self.chosen.as_ref();
        let position = chosen.and_then(|key| shown.iter().position(|item| item.key() == *key));
        (shown, position.unwrap_or(0))
    }

    pub fn selected(&self) -> Option<Key> {
        let (shown, position) = self.shown();
        Some(shown.get(position)?.key())
    }

    /// What is needed from the daemon, apart from the regular update.
    pub fn next_request(&mut self) -> Option<Request> {
        if let Some(request) = self.pending.take() {
            return Some(request);
        }
        let (key, is_fresh) = self.tree_of.as_mut()?;
        (!std::mem::replace(is_fresh, true)).then(|| Request::Tree(key.clone()))
    }

    pub fn update(&mut self, update: Update, now: Instant) {
        let elapsed = self
            .updated
            .replace(now)
            .map_or(0, |before| (now - before).as_millis() as u64);
        let before =
            HashMap::from_iter(items(&self.overview).map(|item| (item.key(), item.cpu_ms())));
        let percent = |item: Item| {
            let used = item.cpu_ms().saturating_sub(*before.get(&item.key())?);
            Some((item.key(), used.saturating_mul(100).checked_div(elapsed)?))
        };
        self.cpu_percent = items(&update.overview).filter_map(percent).collect();
        (self.overview, self.pane_names) = (update.overview, update.pane_names);
        self.trouble = (self
            .overview
            .cause
            .as_ref()
            .or(self.overview.warnings.first()))
        .cloned();
        if let Some((_, is_fresh)) = &mut self.tree_of {
            *is_fresh = false;
        }
        self.arrange();
    }

    /// Sorts the rows, and drops a tree that is no longer the selected one's.
    fn arrange(&mut self) {
        let Overview { leaks, jobs, .. } = &mut self.overview;
        sort_leaks(leaks, Some(self.sort));
        self.sort.sort(jobs);
        if self.sort == SortKey::Cpu {
            let busiest = |item: Item| Reverse(self.cpu_percent.get(&item.key()));
            leaks.sort_by_cached_key(|leak| busiest(Item::Leak(leak)));
            jobs.sort_by_cached_key(|job| busiest(Item::Job(job)));
        }
        let selected = self.selected();
        if selected.as_ref() != self.tree_of.as_ref().map(|(key, _)| key) {
            (self.tree_of, self.tree, self.scroll) = (selected.map(|key| (key, false)), None, 0);
        }
    }

    pub fn receive(&mut self, answer: Answer, now: Instant) {
        match answer {
            Answer::Update(Ok(update)) => self.update(update, now),
            Answer::Tree(key, Ok(tree)) if self.selected().as_ref() == Some(&key) => {
                self.tree = Some(tree)
            }
            Answer::Update(Err(error)) | Answer::Tree(_, Err(error)) => {
                self.trouble = Some(format!("{error:#}"))
            }
            Answer::Preview(key, plan) if matches!(&self.mode, Mode::Previewing(asked) if *asked == key) => {
                match plan {
                    Ok(plan) if verdict::to_stop(&plan).next().is_none() => {
                        self.conclude(&key, Ok(plan))
                    }
                    Ok(plan) => {
                        (self.mode, self.scroll) = (Mode::Confirming(key, Box::new(plan)), 0)
                    }
                    failed => self.conclude(&key, failed),
                }
            }
            Answer::Reaped(key, result) => self.conclude(&key, result),
            Answer::Tree(..) | Answer::Preview(..) => {}
        }
    }

    fn conclude(&mut self, key: &Key, result: anyhow::Result<Verdict>) {
        let outcome = result.map_or_else(
            |error| format!("{error:#}"),
            |result| verdict::outcome(&result),
        );
        self.message = Some(format!("{outcome} ({key})"));
        (self.mode, self.pending) = (Mode::Browsing, Some(Request::Update));
    }

    pub fn press(&mut self, event: KeyEvent) {
        self.message = None;
        match (&self.mode, event.code) {
            (_, code) if event.modifiers.contains(KeyModifiers::CONTROL) => {
                self.has_quit |= code == KeyCode::Char('c')
            }
            (_, KeyCode::PageDown) => self.scroll += PAGE,
            (_, KeyCode::PageUp) => self.scroll = self.scroll.saturating_sub(PAGE),
            (Mode::Confirming(key, plan), KeyCode::Char('y' | 'Y')) => {
                (self.pending, self.mode) = (
                    Some(Request::Reap(key.clone(), plan.clone())),
                    Mode::Reaping(key.clone()),
                );
            }
            (Mode::Previewing(_) | Mode::Confirming(..), _) => {
                (self.mode, self.pending, self.message) =
                    (Mode::Browsing, None, Some("nothing was signalled".into()));
            }
            (Mode::Filtering, KeyCode::Char(character)) => {
                let has_room = self.filter.len() < MAX_FILTER_BYTES;
                self.filter.extend(has_room.then_some(character))
            }
            (Mode::Filtering, KeyCode::Backspace) => drop(self.filter.pop()),
            (Mode::Filtering, KeyCode::Enter) => self.mode = Mode::Browsing,
            (Mode::Filtering | Mode::Browsing, KeyCode::Esc) => {
                (self.mode, self.filter) = (Mode::Browsing, String::new())
            }
            (Mode::Browsing, KeyCode::Char('/')) => self.mode = Mode::Filtering,
            (Mode::Browsing, KeyCode::Char('r')) => {
                if let Some(key) = self.selected() {
                    self.chosen = Some(key.clone());
                    (self.pending, self.mode) =
                        (Some(Request::Preview(key.clone())), Mode::Previewing(key));
                }
            }
            (_, KeyCode::Char('s')) => {
                let mut keys = SortKey::value_variants()
                    .iter()
                    .cycle()
                    .skip_while(|&&key| key != self.sort);
                self.sort = keys.nth(1).copied().unwrap_or_default();
            }
            (_, KeyCode::Char('q')) => self.has_quit = true,
            (_, KeyCode::Down | KeyCode::Char('j')) => self.choose(1),
            (_, KeyCode::Up | KeyCode::Char('k')) => self.choose(-1),
            (_, KeyCode::End | KeyCode::Char('G')) => self.choose(isize::MAX),
            (_, KeyCode::Home | KeyCode::Char('g')) => self.choose(isize::MIN),
            _ => {}
        }
        self.arrange();
    }

    fn choose(&mut self, step: isize) {
        let (shown, position) = self.shown();
        self.chosen = shown
            .get(position.saturating_add_signed(step))
            .or(shown.last())
            .map(|item| item.key());
    }
}

fn items(overview: &Overview) -> impl Iterator<Item = Item<'_>> {
    let leaks = overview.leaks.iter().map(Item::Leak);
    leaks.chain(overview.jobs.iter().map(Item::Job))
}
