//! Each text that people read, at 80 and at 160 columns. After a change that is meant, run these
//! with `INSTA_UPDATE=always`, and read the difference.

mod host;

use unicode_width::UnicodeWidthStr;

use super::text::{Page, lines};
use super::top::screen::screen;
use super::verdict::Stage;
use super::{
    bg, doctor, events, help, history, jobs, leaks, overview, panes, ps, status, sweep, tree,
    verdict, why,
};
use crate::background::Standing;
use crate::protocol::{Grouping, LeakList};
use crate::source::{Finding, Grade};

fn assert_fits_and_matches(name: &str, text: impl Fn(&Page) -> String) {
    for width in [20, 40, 60, 80, 100, 160] {
        let text = text(&Page::fixed(Some(width)));
        assert!(!text.contains('\x1b'), "{text:?}");
        // Narrower pages must only not fail: the names of fields are never cut.
        for line in text.lines().filter(|_| width >= 60) {
            assert!(line.width() <= width, "wider than {width}: {line}");
        }
    }
    let at = |width| {
        format!(
            "{:=<width$}\n{}",
            format!("{width} columns "),
            text(&Page::fixed(Some(width)))
        )
    };
    let both = [at(80), at(160)].join("\n\n");
    insta::with_settings!({snapshot_path => ".", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, both);
    });
}

macro_rules! snapshots {
    ($($name:ident: $text:expr;)*) => {$(
        #[test]
        fn $name() {
            assert_fits_and_matches(stringify!($name), $text);
        }
    )*};
}

snapshots! {
    summary: |page| overview::text(page, &host::overview());
    summary_of_a_quiet_host: |page| overview::text(page, &Default::default());
    leaks: |page| leaks::text(page, &host::leaks());
    leaks_with_what_is_wanted: |page| leaks::text(page, &one_wanted());
    jobs: |page| jobs::text(page, &host::jobs());
    ps: |page| ps::text(page, &host::processes(false));
    ps_with_usage: |page| ps::text(page, &host::processes(true));
    tree: |page| tree::text(page, &host::tree());
    panes: |page| panes::text(page, &host::panes());
    why: |page| why::text(page, &host::explanations(), Some("tracker reap --port 3000".into()));
    why_of_an_ended_process: |page| why::text(page, &host::death(), None);
    plan: |page| verdict::text(page, &host::plan(), Stage::Plan);
    dry_run: |page| verdict::text(page, &host::plan(), Stage::DryRun);
    check: |page| verdict::text(page, &host::plan(), Stage::Done);
    reap: |page| verdict::text(page, &host::reaped(), Stage::Done);
    reap_of_another_users_port: |page| verdict::text(page, &host::withheld(), Stage::Done);
    sweep_plan: |page| sweep::text(page, &host::sweep(false), Stage::Plan);
    sweep: |page| sweep::text(page, &host::sweep(true), Stage::Done);
    history: |page| history::text(page, &host::history());
    history_by_directory: |page| history::groups(page, Grouping::Directory, &host::reap_groups());
    bg_list: |page| bg::table(page, &host::background_jobs([Standing::Own; 2]));
    bg_list_of_all: |page| bg::table(page, &host::background_jobs([Standing::OtherProject; 2]));
    events: |page| lines(host::events().iter().map(|event| events::line(page, event)));
    status: |page| status::text(page, &host::status());
    doctor: |page| doctor::text(page, &findings());
    top: |page| screen(page, host::overview(), "", host::tree, host::plan);
    top_with_a_filter: |page| screen(page, host::overview(), "/gemini", host::tree, host::plan);
    top_with_a_plan: |page| screen(page, host::overview(), "r", host::tree, host::plan);
}

fn one_wanted() -> LeakList {
    let mut list = host::leaks();
    list.leaks.drain(..2);
    list.zombies.clear();
    list.leaks[1].wanted = Some("it was started with a keep entry".into());
    list
}

fn findings() -> [Finding; 2] {
    let warning = Finding::new("agent-warning", Grade::Warning, host::WARNING);
    [
        Finding::new("configuration", Grade::Ok, "the defaults hold"),
        warning.remedy("run the daemon as root"),
    ]
}

#[test]
fn no_help_is_wider_than_80_columns() {
    let mut command = help::command().term_width(80);
    command.build();
    let mut unseen = vec![command];
    while let Some(mut command) = unseen.pop() {
        for line in command.render_long_help().to_string().lines() {
            assert!(line.width() <= 80, "{}: {line}", command.get_name());
        }
        unseen.extend(command.get_subcommands().cloned());
    }
}
