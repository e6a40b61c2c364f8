//! What people read, in a real terminal. The library's snapshot tests hold each text whole.

use rustix::process::Signal;
use tracker_tests::*;

pub fn tests(suite: &mut Suite) {
    let tmux = || [Need::Program("tmux")];
    suite
        .test(tables_fit_a_terminal_and_are_whole_in_a_pipe)
        .needs(tmux());
    suite
        .test(colour_is_for_terminals_that_want_it)
        .needs(tmux());
    suite
        .test(plain_tracker_is_a_summary_only_on_a_terminal)
        .needs(tmux());
    suite
        .test(a_leak_is_shown_in_its_pane)
        .needs([Need::Program("tmux"), Need::Bpf]);
    suite
        .test(a_tmux_that_hangs_costs_only_the_names_of_panes)
        .needs(tmux());
    suite
        .test(top_stops_the_selected_leak)
        .needs([Need::Program("tmux"), Need::Bpf]);
    suite.per_source(a_plan_says_what_will_be_freed);
    suite.per_source(why_ends_with_a_command_that_works);
    suite
        .test(why_names_force_for_a_server_in_use)
        .needs(tmux());
    suite
        .test(why_tells_another_users_port_from_a_free_one)
        .needs([Need::Root]);
    suite.test(no_daemon_is_said_only_where_it_matters);
    suite.test(a_selector_that_names_nothing_is_an_error);
    suite.test(times_are_local);
}

/// What a command leaves on a screen of 80x24, with the lines that tmux had to wrap joined again.
fn shown(tmux: &Tmux, command: &str, capture_flags: &str) -> String {
    let pane = tmux.window(&format!("{command}; echo ended $?; read _"));
    tmux.wait_shown(&pane, "ended ");
    tmux.run(["capture-pane", capture_flags, "-S", "-", "-t", &pane])
}

fn on(daemon: &Daemon, words: &str) -> String {
    format!("tracker --socket {} {words}", daemon.socket().display())
}

fn tables_fit_a_terminal_and_are_whole_in_a_pipe() {
    let (daemon, mark, tmux) = (Daemon::start(Source::Procfs), Mark::job(), Tmux::start());
    let line = format!("serve 日本語 {} last", "word ".repeat(30).trim_end());
    let server = Pose::line(&line).listening();
    let _judge = server.start_with(|command| command.mark(&mark));
    for words in ["ps --usage", "jobs", "tree", "check", "reap --dry-run"] {
        let words = format!("{words} --marker {}", mark.arg());
        let screen = shown(&tmux, &on(&daemon, &words), "-pJ");
        let width = |line: &str| line.trim_end().chars().count() + 3 * line.matches('日').count();
        assert!(screen.lines().all(|line| width(line) <= 80), "{screen}");
        assert!(
            screen.contains("serve 日本語") && !screen.contains("last"),
            "{screen}"
        );

        let piped = || daemon.tracker(words.split(' '));
        assert!(piped().run().stdout.contains(&line), "{words}");
        assert!(!piped().env("COLUMNS", "100").run().stdout.contains("last"));
        let json = piped().arg("--json").env("COLUMNS", "20").run().stdout;
        assert!(json.contains(&line) || words.starts_with("check"), "{json}");
    }
}

fn colour_is_for_terminals_that_want_it() {
    let tmux = Tmux::start();
    let check = format!("tracker check --marker {}", Mark::job().arg());
    for (command, has_colour) in [
        (check.clone(), true),
        (format!("NO_COLOR=1 {check}"), false),
        (format!("{check} | cat"), false),
    ] {
        let screen = shown(&tmux, &command, "-pe");
        assert!(screen.contains("clean"), "{screen}");
        assert_eq!(screen.contains('\x1b'), has_colour, "{command}: {screen:?}");
    }
}

fn plain_tracker_is_a_summary_only_on_a_terminal() {
    let (daemon, tmux) = (Daemon::start(Source::Procfs), Tmux::start());
    let screen = shown(&tmux, &on(&daemon, ""), "-pJ");
    for part in ["assistant", "job", "leak", "memory", "tracker top"] {
        assert!(screen.contains(part), "no {part:?} in {screen}");
    }
    let mut piped = tracker([""; 0]);
    piped
        .env_remove("TRACKER_SOCKET")
        .run()
        .exits(2)
        .says("Find:");
}

/// A server that a pane's shell has left behind, with its pane and its port.
fn leak_in_a_pane(tmux: &Tmux) -> (String, u32, String) {
    let pane = tmux.window("sh");
    tmux.keys(
        &pane,
        ["sh -c 'fixture listen 1 1 ready &'; echo left $?", "Enter"],
    );
    tmux.wait_shown(&pane, "left 0");
    let pid = read_pid("ready");
    (pane, pid, std::fs::read_to_string("highest-port").unwrap())
}

#[track_caller]
fn row<'a>(text: &'a str, key: &str) -> Vec<&'a str> {
    let mut rows = text
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()));
    rows.find(|words| words.contains(&key))
        .unwrap_or_else(|| panic!("no {key} in {text}"))
}

fn a_leak_is_shown_in_its_pane() {
    let (daemon, tmux) = (Daemon::start(Source::Ebpf), Tmux::start());
    let (pane, pid, port) = leak_in_a_pane(&tmux);
    let (pid, here) = (pid.to_string(), std::env::current_dir().unwrap());
    let text = |words: &[&str]| daemon.tracker(words).run().exits(0).stdout;

    let leaks = text(&["leaks", "--port", &port]);
    for cell in [
        "detached",
        "root",
        &port,
        &pane,
        "test:1",
        here.to_str().unwrap(),
    ] {
        assert!(row(&leaks, &pid).contains(&cell), "no {cell} in {leaks}");
    }
    assert!(
        leaks.contains(&format!("tracker reap --under {pid}")),
        "{leaks}"
    );
    assert_eq!(
        row(&text(&["why", &pid]), "pane"),
        ["pane", &pane, "test:1"]
    );
    let panes = text(&["panes"]);
    assert_eq!(row(&panes, &pane).last(), Some(&"1"), "{panes}");
    let top = tmux.pane_pid(&pane).to_string();
    assert_eq!(
        text(&["tree", &pane])
            .lines()
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next(),
        Some(&*top)
    );
    daemon.tracker(["tree", "%999"]).run().exits(2).says("%999");
}

fn a_tmux_that_hangs_costs_only_the_names_of_panes() {
    let (daemon, tmux) = (Daemon::start(Source::Procfs), Tmux::start());
    let pane = tmux.window("sh");
    let shell = tmux.pane_pid(&pane).to_string();
    let ps = || daemon.tracker(["ps", "--under", &shell]);
    assert!(ps().run().exits(0).stdout.contains("test:1"));
    let without_tmux = ps().env("PATH", "/nonexistent").run().exits(0);

    let server = tmux
        .run(["display-message", "-p", "#{pid}"])
        .parse()
        .unwrap();
    let server = rustix::process::Pid::from_raw(server).unwrap();
    rustix::process::kill_process(server, Signal::STOP).unwrap();
    for output in [without_tmux, ps().run().exits(0)] {
        assert!(
            output.stdout.contains(&shell)
                && !output.stdout.contains("PANE")
                && output.stderr.is_empty(),
            "{output:#?}"
        );
    }
}

fn top_stops_the_selected_leak() {
    let mark = Mark::private();
    let daemon = Daemon::with(Source::Ebpf)
        .args(["--marker", &mark.name])
        .start();
    let script = "sh -c 'fixture idle --ready leak &'; exec fixture idle --ready owner";
    let job = Judge::spawn(sh(script).mark(&mark));
    let [leak, owner] = ["leak", "owner"].map(read_pid);
    let tmux = Tmux::start();
    // With a marker of its own, so that no key can reach another leak.
    let pane = &tmux.window(&on(&daemon, &format!("top --marker {}", mark.name)));
    let screen = tmux.wait_shown(pane, &format!("─ leak {leak} "));
    assert!(
        screen.starts_with("memory ") && screen.contains("1 job"),
        "{screen}"
    );
    tmux.keys(pane, ["r"]);
    let screen = tmux.wait_shown(pane, "Press y to stop 1 process,");
    assert!(screen.contains("fixture idle"), "{screen}");
    assert_eq!(job.left().len(), 2);
    tmux.keys(pane, ["y"]);
    tmux.wait_shown(pane, "no leaks");
    assert_eq!(job.left(), [owner]);
}

fn a_plan_says_what_will_be_freed(source: Source) {
    let daemon = Daemon::start(source);
    let server = Pose::line("server").memory(20).listening();
    let judge = server.start();
    let (port, here) = (server.port().to_string(), std::env::current_dir().unwrap());
    let reap = || daemon.tracker(["reap", "--port", &port]);
    let refused = reap().run().exits(2).says("--yes");
    let plan = row(&refused.stderr, &judge.pid().to_string());
    for cell in [&port, here.to_str().unwrap(), "server"] {
        assert!(plan.contains(&cell), "no {cell} in {plan:?}");
    }
    assert!(!judge.is_empty());
    let done = reap().arg("--yes").run().exits(0);
    let done = done.says(&format!(
        "This will stop 1 process, and free port {port} and about 2"
    ));
    assert!(
        !done.stderr.contains("dry run") && done.stdout.contains("clean: stopped 1"),
        "{done:#?}"
    );
    judge.assert_empty();
}

fn why_ends_with_a_command_that_works(source: Source) {
    let (daemon, mark) = (Daemon::start(source), Mark::job());
    let plain = Judge::idle(&mark);
    let kept = Judge::idle_with(|idle| idle.mark(&mark).env("TRACKER_KEEP", "1"));
    let holder = Judge::spawn(&mut sh("exec fixture idle --ready holder 3> \"it's held\""));
    read_pid("holder");
    for (judge, words, needs_a_flag) in [
        (&plain, vec![plain.pid().to_string()], false),
        (&kept, vec![kept.pid().to_string()], true),
        (&holder, vec!["--file".into(), "it's held".into()], false),
    ] {
        let text = daemon.tracker(["why"]).args(words).run().exits(0).stdout;
        let (_, command) = text.lines().last().unwrap().split_once(':').unwrap();
        assert_eq!(command.contains("--include-kept"), needs_a_flag, "{text}");
        sh(format!("{command} --yes"))
            .daemon(&daemon)
            .run()
            .exits(0);
        judge.assert_empty();
    }
    let own = sh("tracker why $$; true").daemon(&daemon).run().stdout;
    assert!(
        own.lines()
            .last()
            .unwrap()
            .starts_with("No reap would stop it"),
        "{own}"
    );
}

fn why_names_force_for_a_server_in_use() {
    let (daemon, tmux) = (Daemon::start(Source::Procfs), Tmux::start());
    let mut client = Terminal::open(&["tmux", "attach"], |tmux| tmux.env("TERM", "xterm"));
    client.expect("[test]");
    let server = tmux.run(["display-message", "-p", "#{pid}"]);
    let text = daemon.tracker(["why", &server]).run().exits(0).stdout;
    let command = format!("tracker reap --under {server} --force");
    assert!(text.trim_end().ends_with(&command), "{text}");
    sh(command + " --yes").daemon(&daemon).run().exits(0);
    assert!(!procfs::is_live(server.parse().unwrap()));
}

fn why_tells_another_users_port_from_a_free_one() {
    let (daemon, user) = (Daemon::start(Source::Procfs), User::nth(0));
    let server = Pose::line("server").listening();
    let judge = server.start();
    let port = server.port().to_string();
    let ask = |words: &[&str]| daemon.tracker(words).user(user).run();
    ask(&["why", "--port", &port])
        .exits(2)
        .says("another user's process listens");
    drop(judge);
    ask(&["why", "--port", &port])
        .exits(2)
        .says("no process listens");
    let home = user.home();
    ask(&["ps", "--dir", home.to_str().unwrap()]).says("only the processes that you may see");
}

fn no_daemon_is_said_only_where_it_matters() {
    let mark = Mark::job();
    let judge = Judge::idle(&mark);
    let (pid, job) = (judge.pid(), mark.arg());
    for (words, times) in [
        ("ps".into(), 0),
        ("status".into(), 0),
        ("run true".into(), 0),
        (format!("panes {pid}"), 0),
        (format!("ps --marker {job}"), 1),
        (format!("leaks --marker {job}"), 1),
        (format!("why {pid}"), 1),
        (format!("reap --under {pid} --yes"), 1),
        (format!("check --marker {job}"), 1),
    ] {
        let output = tracker(words.split(' ')).run();
        let said = Vec::from_iter(
            output
                .stderr
                .lines()
                .filter(|line| line.contains("working alone")),
        );
        assert_eq!(said.len(), times, "{words}: {output:#?}");
        assert!(said.iter().all(|line| line.len() <= 80), "{said:?}");
    }
}

fn a_selector_that_names_nothing_is_an_error() {
    let name = format!("x{}", fresh());
    for command in ["ps", "leaks", "check", "reap"] {
        for flag in ["--user", "--uid", "--dir", "--file"] {
            tracker([command, flag, &name]).run().exits(2).says(&name);
        }
    }
    for command in ["jobs", "top", "history"] {
        tracker([command, "--uid", &name])
            .run()
            .exits(2)
            .says(&name);
    }
    let judge = Judge::idle(&Mark::job());
    let (pid, me) = (judge.pid().to_string(), sh("id -un").run().stdout);
    let list = tracker(["ps", "--json", "--under", &pid, "--uid", me.trim()]).run();
    assert_eq!(pids(&list.exits(0).json()["processes"]), [judge.pid()]);
}

fn times_are_local() {
    let judge = Judge::idle(&Mark::job());
    let minute = |zone| {
        let text = tracker(["why", &judge.pid().to_string()])
            .env("TZ", zone)
            .run()
            .stdout;
        let words = row(&text, "started");
        let time = words.iter().find(|word| word.contains(':')).unwrap();
        time[3..5].parse::<u32>().unwrap()
    };
    assert_eq!((minute("UTC0") + 30) % 60, minute("IST-5:30"));
}
