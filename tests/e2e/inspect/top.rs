//! `tracker top`, in a real terminal of 80x24.

use tracker_tests::*;

pub fn tests(suite: &mut Suite) {
    suite
        .per_source(reaps_the_selected_job_once_confirmed)
        .needs([Need::Program("tmux")]);
    suite
        .test(quitting_waits_for_the_reap_and_tells_its_outcome)
        .needs([Need::Program("tmux")]);
    suite.test(needs_a_terminal);
}

fn reaps_the_selected_job_once_confirmed(source: Source) {
    let small = Mark::private();
    let large = Mark::of(&small.name);
    let daemon = Daemon::with(source).args(["--marker", &small.name]).start();
    let start = |pose: Pose, mark| pose.start_with(|command| command.mark(mark));
    let stays = start(Pose::line("stays \x1b[2J --token hunter2"), &small);

    let tmux = Tmux::start();
    // With a marker of its own, so that no key can reach another job.
    let top = format!(
        "tracker top --marker {} --socket {}",
        small.name,
        daemon.socket().display()
    );
    let pane = &tmux.window(&format!("{top}; echo ended $?; read _"));
    tmux.wait_shown(pane, r"stays \x1b[2J --token ***");
    let goes = start(
        Pose::line("goes")
            .memory(20)
            .child(&Pose::line("uvx mcp-server-git")),
        &large,
    );

    let ids = [&small, &large].map(|mark| {
        daemon.call("jobs.summary", json!({"marker": mark.json()}))["jobs"][0]["id"].take()
    });
    let order = || {
        let screen = tmux.screen(pane);
        ids.each_ref().map(|id| screen.find(id.as_str().unwrap()))
    };
    wait_until(
        "the new job comes first",
        || matches!(order(), [small, large @ Some(_)] if large < small),
    );
    tmux.keys(pane, ["s", "s", "s", "s"]);
    wait_until(
        "the old job comes first",
        || matches!(order(), [small @ Some(_), large] if small < large),
    );
    tmux.keys(pane, ["/", "GOES", "Enter"]);
    tmux.wait_shown(pane, "└─ [mcp git] uvx");
    assert_eq!(order()[0], None);

    for refusal in ["Enter", "n"] {
        tmux.keys(pane, ["r"]);
        tmux.wait_shown(pane, "stop 2 processes");
        tmux.keys(pane, [refusal]);
        wait_until("the question goes", || {
            !tmux.screen(pane).contains("stop 2 processes")
        });
    }
    tmux.keys(pane, ["r"]);
    tmux.wait_shown(pane, "stop 2 processes");
    assert_eq!(goes.left().len(), 2);
    tmux.keys(pane, ["y"]);
    tmux.wait_shown(pane, "clean");
    goes.assert_empty();
    assert_eq!(stays.left(), [stays.pid()]);
    tmux.keys(pane, ["q"]);
    tmux.wait_shown(pane, "ended 0");
}

fn quitting_waits_for_the_reap_and_tells_its_outcome() {
    let mark = Mark::private();
    let daemon = Daemon::with(Source::Procfs)
        .args(["--marker", &mark.name])
        .start();
    let (job, tmux) = (Judge::idle(&mark), Tmux::start());
    let (name, socket) = (&mark.name, daemon.socket());
    let top = format!("tracker top --marker {name} --socket {}", socket.display());
    let pane = &tmux.window(&format!("{top}; echo ended $?; read _"));
    tmux.wait_shown(pane, "idle");
    tmux.keys(pane, ["r"]);
    tmux.wait_shown(pane, "stop 1 process");
    daemon.pause();
    tmux.keys(pane, ["y", "q"]);
    tmux.wait_shown(pane, "waiting for the reap");
    daemon.resume();
    tmux.wait_shown(pane, "ended 0");
    assert!(tmux.screen(pane).contains("tracker: clean"));
    job.assert_empty();
}

fn needs_a_terminal() {
    tracker(["top"]).run().exits(2).says("tracker jobs");
}
