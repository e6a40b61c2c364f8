//! A real tmux server.

use std::fs;

use tracker_tests::{
    CommandExt, Daemon, Need, Source, Suite, Tmux, bin, procfs, read_pid, scratch, tracker,
    wait_until,
};

use super::{BY_PROGRAM, BY_WORD, request, verdicts};

pub fn tests(suite: &mut Suite) {
    let needs = [Need::Program("tmux")];
    suite.per_source(every_answer_is_right_at_once).needs(needs);
    suite.test(the_command_asks_the_users_server).needs(needs);
    suite.test(no_server_is_a_clear_error).needs(needs);
}

/// Types the command of an assistant into a pane, and returns its pid once it runs.
fn start(tmux: &Tmux, pane: &str, assistant: &str) -> u32 {
    let _ = fs::hard_link(bin("fixture"), scratch(assistant));
    let _ = fs::remove_file("ready");
    tmux.keys(
        pane,
        [&format!("./{assistant} idle --ready ready"), "Enter"],
    );
    read_pid("ready")
}

fn every_answer_is_right_at_once(source: Source) {
    let daemon = Daemon::start(source);
    let tmux = Tmux::start();
    let panes = [(); 3].map(|()| tmux.window("sh"));
    let params = request(&panes.each_ref().map(|pane| tmux.pane_pid(pane)));
    let mut expected = [("none", None); 3];
    let assistants = ["claude", "codex", "opencode", "grok"].into_iter().cycle();
    for (pane, assistant) in [0, 1, 2, 1, 0, 1, 2, 0, 2, 1, 0, 2]
        .into_iter()
        .zip(assistants)
    {
        expected[pane] = match expected[pane].1 {
            None => (assistant, Some(start(&tmux, &panes[pane], assistant))),
            Some(pid) => {
                tmux.keys(&panes[pane], ["C-c"]);
                wait_until("the assistant exits", || !procfs::is_live(pid));
                ("none", None)
            }
        };
        for method in [BY_WORD, BY_PROGRAM] {
            assert_eq!(
                verdicts(&daemon.call(method, params.clone())),
                expected,
                "{method}"
            );
        }
    }
}

fn the_command_asks_the_users_server() {
    let tmux = Tmux::start();
    let [busy, idle] = [(); 2].map(|()| tmux.window("sh"));
    tmux.run(["rename-window", "-t", &busy, "my work"]);
    let pid = start(&tmux, &busy, "codex");

    let table = tracker(["panes"]).run().exits(0).stdout;
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let rows: Vec<_> = table.lines().map(words).collect();
    assert_eq!(rows[0], "SESSION WINDOW PANE ASSISTANT MEM LEAKS EVIDENCE");
    let has_ends =
        |row: &str, start: String, end: &str| row.starts_with(&start) && row.ends_with(end);
    let evidence = format!(" 0 {pid} codex idle --ready ready");
    assert!(
        has_ends(&rows[2], format!("test 1:my work {busy} codex "), &evidence),
        "{table}"
    );
    assert!(
        rows[3].contains(&format!("{idle} none ")) && rows[3].ends_with(" 0"),
        "{table}"
    );
    let result = &tracker(["panes", "--json"]).run().exits(0).json()["results"][1];
    assert_eq!(
        [
            &result["pane_id"],
            &result["session"],
            &result["agent_kind"]
        ],
        [&busy, "test", "codex"]
    );

    let status = |pids: &[String]| tracker(["panes", "--status"]).args(pids).run().exits(0);
    assert_eq!(
        status(&[tmux.pane_pid(&busy).to_string()]).stdout,
        "codex\n"
    );
    assert_eq!(status(&[tmux.pane_pid(&idle).to_string()]).stdout, "\n");
    start(&tmux, &idle, "codex");
    assert_eq!(status(&[]).stdout, "codex:2\n");
}

fn no_server_is_a_clear_error() {
    tracker(["panes"])
        .run()
        .exits(3)
        .says("cannot list tmux panes");
}
