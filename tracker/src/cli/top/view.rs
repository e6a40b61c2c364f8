//! Draws the model: the jobs above, and below them the selected job's tree or the plan of its reap.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState};

use super::model::{Mode, Model};
use crate::classify::escape::printable;
use crate::cli::output::{age, count, table, word};
use crate::cli::{tree, usage, verdict};
use crate::protocol::JobSummary;

const KEYS: &str = "↑↓ job  PgUp/PgDn processes  s sort  / filter  r reap  q quit";
/// Those between the job and its command.
const COLUMNS: [(&str, u16); 7] = [
    ("OWNER", 7),
    ("AGE", 6),
    ("PROCS", 5),
    ("RSS", 4),
    ("SWAP", 4),
    ("CPU%", 4),
    ("PORTS", 11),
];
/// From this width on, there is room for each job's user and command.
const WIDE: u16 = 110;

pub fn draw(frame: &mut Frame, model: &mut Model) {
    let area = frame.area();
    let rows = u16::try_from(model.shown().0.len().max(1) + 1).unwrap_or(u16::MAX);
    let heights = [
        Constraint::Length(1),
        Constraint::Length(rows.min(area.height / 2)),
        Constraint::Fill(1),
        Constraint::Length(1),
    ];
    let [title, jobs, below, footer] = Layout::vertical(heights).areas(area);
    frame.render_widget(title_line(model), title);
    draw_jobs(frame, jobs, model);
    draw_processes(frame, below, model);
    frame.render_widget(footer_line(model), footer);
}

fn line(text: &str) -> Line<'static> {
    Line::raw(printable(text).into_owned())
}

fn title_line(model: &Model) -> Line<'static> {
    let orphaned = model.jobs.iter().filter(|job| job.orphaned).count();
    let filter = if model.filter.is_empty() {
        String::new()
    } else {
        format!(", filter: {}", model.filter)
    };
    line(&format!(
        "{}, {orphaned} orphaned, by {}{filter}",
        count(model.jobs.len(), "job", "jobs"),
        word(model.sort)
    ))
    .bold()
}

fn draw_jobs(frame: &mut Frame, area: Rect, model: &Model) {
    let (shown, position) = model.shown();
    let is_wide = area.width >= WIDE;
    let columns: Vec<_> = COLUMNS
        .into_iter()
        .chain(is_wide.then_some(("UID", 10)))
        .collect();
    let room = area
        .width
        .saturating_sub(2 + columns.iter().map(|(_, width)| width + 1).sum::<u16>());
    let longest = shown
        .iter()
        .map(|job| job.job.to_string().len())
        .max()
        .unwrap_or(0)
        .clamp(3, 300) as u16;
    let job_width = longest.min(if is_wide { room * 3 / 5 } else { room });
    let row = |job: &&JobSummary| {
        let [rss, swap, _, ports] = usage::cells(Some(&job.usage));
        let cpu = model
            .cpu_percent
            .get(&job.job)
            .map_or("-".into(), u64::to_string);
        let name = elide(&printable(&job.job.to_string()), job_width.into());
        let cells = [
            name,
            word(job.owner),
            age(&job.started),
            job.processes.to_string(),
            rss,
            swap,
            cpu,
            elide(&ports, 11),
        ];
        let extra = is_wide.then(|| [job.job.uid.to_string(), printable(&job.label).into_owned()]);
        let row = Row::new(cells.into_iter().chain(extra.into_iter().flatten()));
        if job.orphaned { row.red() } else { row }
    };
    let header = ["JOB"]
        .into_iter()
        .chain(columns.iter().map(|(name, _)| *name))
        .chain(is_wide.then_some("COMMAND"));
    let widths = [job_width]
        .into_iter()
        .chain(columns.iter().map(|(_, width)| *width))
        .map(Constraint::Length);
    let jobs = Table::new(
        shown.iter().map(row),
        widths.chain(is_wide.then_some(Constraint::Fill(1))),
    )
    .header(Row::new(header).bold())
    .highlight_symbol("> ")
    .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(jobs, area, &mut TableState::new().with_selected(position));
}

/// Keeps both ends: the jobs of one marker differ only in their values.
fn elide(text: &str, width: usize) -> String {
    let length = text.chars().count();
    if length <= width {
        return text.into();
    }
    let head = width.saturating_sub(1) / 2;
    text.chars()
        .take(head)
        .chain(['…'])
        .chain(text.chars().skip(length + head + 1 - width.max(1)))
        .collect()
}

fn draw_processes(frame: &mut Frame, area: Rect, model: &mut Model) {
    let (shown, position) = model.shown();
    let (title, text) = match (&model.mode, shown.get(position)) {
        (Mode::Confirming(job, plan), _) => (
            format!("Reap {job} (uid {})", job.uid),
            verdict::text(plan, true),
        ),
        (_, Some(job)) => {
            let rows = model
                .tree
                .as_ref()
                .map(|tree| table(tree::HEADER, tree::rows(tree)));
            (job.job.to_string(), rows.unwrap_or_default())
        }
        (_, None) if model.jobs.is_empty() => ("No jobs".into(), String::new()),
        (_, None) => ("No job passes the filter".into(), String::new()),
    };
    let mut lines = text.lines();
    let header = lines.next().map(|header| Line::raw(header).bold());
    let (total, room) = (
        lines.clone().count(),
        usize::from(area.height.saturating_sub(2)),
    );
    model.scroll = model.scroll.min(total.saturating_sub(room));
    let mut block = Block::new()
        .borders(Borders::TOP)
        .title(line(&format!("─ {title} ")));
    if total > room {
        block = block.title(
            line(&format!(
                " {}-{} of {total} ",
                model.scroll + 1,
                model.scroll + room
            ))
            .right_aligned(),
        );
    }
    let visible: Vec<_> = header
        .into_iter()
        .chain(lines.skip(model.scroll).take(room).map(Line::raw))
        .collect();
    frame.render_widget(Paragraph::new(visible).block(block), area);
}

fn footer_line(model: &Model) -> Line<'static> {
    match (
        &model.mode,
        model.notice.as_ref().or(model.trouble.as_ref()),
    ) {
        (Mode::Filtering, _) => line(&format!(
            "/{}█  Enter keeps the filter, Esc clears it",
            model.filter
        )),
        (Mode::Previewing(job), _) => line(&format!("looking at {job}")),
        (Mode::Confirming(_, plan), _) => {
            let processes = count(plan.survivors.len(), "process", "processes");
            line(&format!(
                "Press y to stop {processes}, or any other key to cancel"
            ))
            .bold()
            .reversed()
        }
        (Mode::Reaping(job), _) => line(&format!("reaping {job}")).bold(),
        (Mode::Browsing, Some(notice)) => line(notice).bold(),
        (Mode::Browsing, None) => line(KEYS).dim(),
    }
}
