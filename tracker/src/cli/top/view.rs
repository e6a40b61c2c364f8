//! Draws the model: the leaks and the jobs, and below them the selected one's tree or the plan of
//! its reap.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph};

use super::item::Item;
use super::model::{Mode, Model};
use crate::classify::escape::printable;
use crate::cli::overview::job_totals;
use crate::cli::text::{Column, Cut, Page, elide, processes, word};
use crate::cli::verdict::{self, Stage};
use crate::cli::{jobs, leaks, tree};
use crate::protocol::{LeakState, SortKey};

const KEYS: &str = "↑↓ select  PgUp/PgDn processes  s sort  / filter  r reap  q quit";
const CURSOR: &str = ">";
const CPU: Column = Column::number("CPU%");
/// A list's title, and its table's headings.
const HEAD_LINES: usize = 2;

/// The leaks or the jobs.
struct List {
    title: String,
    table: String,
    /// For each row.
    is_orphaned: Vec<bool>,
    selected: Option<usize>,
}

pub fn draw(frame: &mut Frame, page: &Page, model: &mut Model) {
    let area = frame.area();
    let mut page = page.clone();
    page.panes.clone_from(&model.pane_names);
    let width = usize::from(area.width);
    let lists = lists(&page.part(width.saturating_sub(CURSOR.len())), model);
    // The lists share two thirds of the screen, and what one does not need goes to the other.
    let room = usize::from(area.height) * 2 / 3;
    let [of_leaks, of_jobs] = lists.each_ref().map(List::height);
    let of_leaks = of_leaks.min(room - of_jobs.min(room / 2));
    let of_jobs = of_jobs.min(room - of_leaks);
    let [title, leaks, jobs, below, footer] = Layout::vertical([
        Constraint::Length(1),
        Constraint::Length(of_leaks as u16),
        Constraint::Length(of_jobs as u16),
        Constraint::Fill(1),
        Constraint::Length(1),
    ])
    .areas(area);
    let is_asking = matches!(model.mode, Mode::Confirming(..));
    if !is_asking {
        lists[0].draw(frame, leaks, page.has_colour);
        lists[1].draw(frame, jobs, page.has_colour);
    }
    let below = if is_asking { leaks.union(below) } else { below };
    frame.render_widget(title_line(model), title);
    draw_processes(frame, below, &page.part(width), model);
    frame.render_widget(footer_line(model, width), footer);
}

fn line(text: &str) -> Line<'static> {
    Line::raw(printable(text).into_owned())
}

fn title_line(model: &Model) -> Line<'static> {
    let filter = match &*model.filter {
        "" => String::new(),
        filter => format!("; filter: {filter}"),
    };
    let sort = match model.sort {
        SortKey::Rss => "memory".into(),
        key => word(key),
    };
    let host = model.overview.host();
    line(&format!("{host}; sorted by {sort}{filter}")).bold()
}

fn lists(page: &Page, model: &Model) -> [List; 2] {
    let (shown, position) = model.shown();
    let (mut leaks, mut jobs) = (Vec::new(), Vec::new());
    for item in shown {
        match item {
            Item::Leak(leak) => leaks.push(leak),
            Item::Job(job) => jobs.push(job),
        }
    }
    let percent = |item: Item| model.cpu_percent.get(&item.key()).map(u64::to_string);
    let cpu = CPU.optional(if model.sort == SortKey::Cpu { 0 } else { 2 });
    [
        List {
            title: leaks::totals(&leaks),
            table: leaks::table_with_cpu(page, &leaks, cpu, |leak| percent(Item::Leak(leak))),
            is_orphaned: Vec::from_iter(leaks.iter().map(|leak| leak.state != LeakState::Detached)),
            selected: Some(position).filter(|&position| position < leaks.len()),
        },
        List {
            title: job_totals(&jobs, "job", "jobs"),
            table: jobs::table_with_cpu(page, &jobs, cpu, |job| percent(Item::Job(job))),
            is_orphaned: Vec::from_iter(jobs.iter().map(|job| job.orphaned)),
            selected: position.checked_sub(leaks.len()),
        },
    ]
}

impl List {
    fn height(&self) -> usize {
        match self.is_orphaned.len() {
            0 => 1,
            rows => HEAD_LINES + rows,
        }
    }

    fn draw(&self, frame: &mut Frame, area: Rect, has_colour: bool) {
        let room = usize::from(area.height).saturating_sub(HEAD_LINES);
        let first = self
            .selected
            .map_or(0, |row| (row + 1).saturating_sub(room));
        let style = |row: usize, text: &str| {
            let line = match self.selected == Some(row) {
                true => Line::raw(format!("{CURSOR}{text}")).reversed(),
                false => Line::raw(format!(" {text}")),
            };
            let is_red = has_colour && self.is_orphaned.get(row) == Some(&true);
            if is_red { line.red() } else { line }
        };
        let mut lines = self.table.lines();
        let headings = lines
            .next()
            .map(|text| Line::raw(format!(" {text}")).bold());
        let rows = lines.enumerate().skip(first).take(room);
        let lines = headings
            .into_iter()
            .chain(rows.map(|(row, text)| style(row, text)));
        let block = titled(&self.title, first, room, self.is_orphaned.len());
        frame.render_widget(Paragraph::new(Vec::from_iter(lines)).block(block), area);
    }
}

/// A rule with a title, and with the rows that are in sight if not all are.
fn titled(title: &str, first: usize, room: usize, total: usize) -> Block<'static> {
    let block = Block::new()
        .borders(Borders::TOP)
        .title(line(&format!("─ {title} ")));
    if total <= room {
        return block;
    }
    block.title(line(&format!(" {}-{} of {total} ", first + 1, first + room)).right_aligned())
}

fn draw_processes(frame: &mut Frame, area: Rect, page: &Page, model: &mut Model) {
    let (title, text) = match (&model.mode, model.selected()) {
        (Mode::Confirming(key, plan), _) => (
            format!("Reap {key}"),
            verdict::text(page, plan, Stage::Plan),
        ),
        (_, Some(key)) => {
            let rows = model.tree.as_ref().map(|tree| tree::text(page, tree));
            (key.to_string(), rows.unwrap_or_default())
        }
        (_, None) if model.filter.is_empty() => return,
        (_, None) => ("Nothing passes the filter".into(), String::new()),
    };
    let mut lines = text.lines();
    let headings = lines.next().map(|headings| Line::raw(headings).bold());
    let total = lines.clone().count();
    let room = usize::from(area.height).saturating_sub(HEAD_LINES);
    model.scroll = model.scroll.min(total.saturating_sub(room));
    let rows = lines.skip(model.scroll).take(room).map(Line::raw);
    let visible = Vec::from_iter(headings.into_iter().chain(rows));
    let block = titled(&title, model.scroll, room, total);
    frame.render_widget(Paragraph::new(visible).block(block), area);
}

fn footer_line(model: &Model, width: usize) -> Line<'static> {
    let line = |text: &str| Line::raw(elide(&printable(text), width, Cut::End));
    match (
        &model.mode,
        model.message.as_ref().or(model.trouble.as_ref()),
    ) {
        (Mode::Filtering, _) => line(&format!(
            "/{}█  Enter keeps the filter, Esc clears it",
            model.filter
        )),
        (Mode::Previewing(key), _) => line(&format!("looking at {key}")),
        (Mode::Confirming(_, plan), _) => {
            let processes = processes(verdict::to_stop(plan).count());
            let question = format!("Press y to stop {processes}, or any other key to cancel");
            line(&question).bold().reversed()
        }
        (Mode::Reaping(key), _) => line(&format!("reaping {key}")).bold(),
        (Mode::Browsing, Some(message)) => line(message).bold(),
        (Mode::Browsing, None) => line(KEYS).dim(),
    }
}
