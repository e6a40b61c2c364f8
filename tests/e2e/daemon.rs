//! Starting and stopping the agent: its configuration, its socket file and its pins.

use std::fs;

use tracker_tests::*;

pub fn tests(suite: &mut Suite) {
    suite.test(a_wrong_configuration_names_the_file_line_and_key);
    suite.test(a_missing_configuration_is_an_error);
    suite.per_source(a_second_agent_refuses_to_start);
    suite.per_source(a_stale_socket_is_replaced);
    suite.test(a_file_in_the_sockets_place_is_not_lost);
    suite
        .test(without_the_right_to_load_probes)
        .needs([Need::Root]);
    suite.test(prefers_the_probes).needs([Need::Bpf]);
    suite
        .test(pinned_probes_follow_lineage_while_the_agent_is_down)
        .needs([Need::Bpf]);
    suite.test(unpin_detaches_the_probes).needs([Need::Bpf]);
}

fn a_wrong_configuration_names_the_file_line_and_key() {
    let long_name = format!("[[marker]]\nname = \"{}\"", "N".repeat(65));
    let rows = [
        ("colour = 1", 1, "colour"),
        ("[limits]\n\nproceses = 10", 3, "proceses"),
        ("[limits]\nprocesses = \"many\"", 2, "processes"),
        ("[limits]\nprocesses = 0", 2, "processes"),
        ("[[marker]]\nkeep = []", 1, "name"),
        ("[[marker]]\nname = \"\"", 2, "name"),
        ("[[marker]]\nname = \"A=B\"", 2, "name"),
        (&long_name, 2, "name"),
        (
            "[[marker]]\nname = \"A\"\non-change = \"drop\"",
            3,
            "on-change",
        ),
        ("[[marker]]\nname = \"A\"\nowner = \"me\"", 3, "owner"),
        ("[[marker]]\nname = \"A\"\nkeep = [\"NO_VALUE\"]", 3, "keep"),
        (
            "[[marker]]\nname = \"A\"\n[[marker]]\nname = \"A\"",
            4,
            "name",
        ),
        ("[[marker]]\nname = \"A", 2, ""),
    ];
    for (config, line, key) in rows {
        assert_refused(config, line, key);
    }
}

#[track_caller]
pub fn assert_refused(config: &str, line: u32, key: &str) {
    let agent = Agent::with(Source::Procfs).config(config).prepare();
    let place = format!("{}:{line}", agent.config_file().display());
    Judge::capture(&mut agent.command())
        .output()
        .exits(2)
        .says(&place)
        .says(key);
    assert!(!agent.socket().exists());
}

fn a_missing_configuration_is_an_error() {
    let agent = Agent::with(Source::Procfs).prepare();
    fs::remove_file(agent.config_file()).unwrap();
    Judge::capture(&mut agent.command())
        .output()
        .exits(2)
        .says("config.toml");
}

fn a_second_agent_refuses_to_start(source: Source) {
    let agent = Agent::start(source);
    let second = Judge::capture(&mut agent.command()).output();
    assert!(!second.says("already").status.success());
    assert_eq!(agent.call("daemon.ping", json!({}))["pid"], agent.pid());
}

fn a_stale_socket_is_replaced(source: Source) {
    let mut agent = Agent::start(source);
    agent.kill();
    assert!(agent.socket().exists());
    agent
        .tracker(["status"])
        .run()
        .exits(3)
        .says(agent.socket().to_str().unwrap());
    agent.launch();
    assert_eq!(agent.stop().code(), Some(0));
    assert!(!agent.socket().exists());
}

fn a_file_in_the_sockets_place_is_not_lost() {
    let agent = Agent::with(Source::Procfs).prepare();
    fs::write(agent.socket(), "precious").unwrap();
    assert!(
        !Judge::capture(&mut agent.command())
            .output()
            .says("socket")
            .status
            .success()
    );
    assert_eq!(fs::read_to_string(agent.socket()).unwrap(), "precious");
}

fn without_the_right_to_load_probes() {
    let settings = Agent::with(Source::Ebpf).user(User::nth(0));
    let refusal = Judge::capture(&mut settings.prepare().command())
        .output()
        .exits(3)
        .says("root");
    assert_eq!(refusal.stderr.lines().count(), 1, "{refusal:#?}");

    let fallback = Agent::with(Source::Ebpf)
        .auto_source()
        .user(User::nth(0))
        .start();
    assert_eq!(
        fallback.call("daemon.status", json!({}))["source"],
        "procfs"
    );
    assert!(fallback.stderr().contains("root"), "{}", fallback.stderr());
}

fn prefers_the_probes() {
    let agent = Agent::with(Source::Ebpf).auto_source().start();
    assert_eq!(agent.call("daemon.status", json!({}))["source"], "ebpf");
}

/// A job whose one process no scan can find.
fn hidden_job(mark: &Mark) -> Judge {
    let ready = fresh();
    let judge = Judge::finished(
        sh(format!(
            "env -i $(command -v fixture) idle --ready {ready} &"
        ))
        .mark(mark),
    );
    read_pid(ready);
    judge
}

fn pinned_probes_follow_lineage_while_the_agent_is_down() {
    let mut agent = Agent::with(Source::Ebpf).pinned().start();
    let (before, between) = (Mark::job(), Mark::job());
    let first = hidden_job(&before);
    agent.kill();
    let second = hidden_job(&between);
    agent.launch();
    for (mark, judge) in [(before, first), (between, second)] {
        assert_eq!(agent.reap(&mark).exits(0).json()["basis"], "lineage");
        judge.assert_empty();
    }
}

fn unpin_detaches_the_probes() {
    let mut agent = Agent::with(Source::Ebpf).pinned().start();
    agent.stop();
    let is_mounted = || procfs::mounts().contains(&(agent.pin_dir(), "bpf".into()));
    assert!(is_mounted());
    tracker(["unpin", "--pin-dir"])
        .arg(agent.pin_dir())
        .run()
        .exits(0);
    assert!(!is_mounted());
    assert_eq!(fs::read_dir(agent.pin_dir()).unwrap().count(), 0);

    let mark = Mark::job();
    let _unseen = hidden_job(&mark);
    agent.launch();
    assert_eq!(agent.check(&mark).exits(0).json()["basis"], "scan");
}
