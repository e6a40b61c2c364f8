//! Background jobs: their records, logs, notices and rules, and supervisors that are still running.

use std::path::Path;
use std::process::{Command, Stdio};

use tracker_tests::*;

use super::{NEEDS, assert_whole, kinds};

pub fn tests(suite: &mut Suite) {
    suite.test(finished_jobs).needs(NEEDS);
    suite.per_source(a_running_job).needs(NEEDS);
    suite.test(a_job_with_no_supervisor).needs(NEEDS);
    suite
        .test(a_job_belongs_to_the_project_of_its_directory)
        .needs(NEEDS);
    suite.test(jobs_under_xdg_state_home).needs(NEEDS);
}

/// `PROGRAM bg --json WORDS`
fn bg(program: &Path, words: &str) -> Command {
    let mut command = Command::new(program);
    command
        .args(["bg", "--json"])
        .args(words.split_whitespace());
    command.env("TRACKER_BG_DIR", scratch("jobs"));
    command
}

fn old(words: &str) -> Command {
    bg(&released(), words)
}

fn new(words: &str) -> Command {
    bg(&bin("tracker"), words)
}

#[track_caller]
fn answer(command: &mut Command) -> Value {
    command.run().exits(0).json()
}

/// Asserts that both programs give the same answer, and returns it.
#[track_caller]
fn same_answer(words: &str) -> Value {
    let before = answer(&mut old(words));
    assert_whole(&answer(&mut new(words)), &before);
    before
}

fn finished_jobs() {
    let both_streams = r"echo one; echo two >&2; printf '\033[31mré\377d\033[0m\nno end'";
    for (name, flags, script) in [
        ("printed", "--watch two --watch-regex ^o.e$", both_streams),
        ("failed", "--on-failure context", "sleep 600 & exit 3"),
        ("crashed", "--inbox session --keep", "kill -SEGV $$"),
    ] {
        answer(old(&format!("start --name {name} {flags} -- sh -c")).arg(script));
        old(&format!("wait {name}")).run();
    }
    answer(&mut old("start --name stopped -- sleep 600"));
    answer(&mut old("stop stopped"));
    write_file("earlier", "before the adoption\n");
    let adopted = "--pid 4000000 --exit-code 7 --earlier-stdout earlier";
    answer(&mut old(&format!("adopt --name adopted {adopted}")));
    old("wait adopted").run();

    // A reader takes the notices, and the new program may rewrite whatever it opens.
    sh("cp -a jobs copy").run().exits(0);
    let names = ["adopted", "crashed", "failed", "printed", "stopped"];
    let mut questions = Vec::from(names.map(|name| format!("output {name}")));
    let filtered = [
        "output printed --stream stderr",
        "output printed --filter one",
    ];
    let others = ["notices --inbox session", "notices", "list"];
    questions.extend(filtered.into_iter().chain(others).map(String::from));
    let ask_old = |words: &String| answer(old(words).env("TRACKER_BG_DIR", scratch("copy")));
    let before = Value::from_iter(questions.iter().map(|words| (words, ask_old(words))));
    assert_eq!(kinds(&before["list"]["jobs"], "/name"), names);
    let notices = |words: &str| kinds(&before[words]["notices"], "/kind");
    assert_eq!(notices("notices"), ["end", "match"]);
    assert_eq!(notices("notices --inbox session"), ["end"]);
    assert!(before["output printed"].to_string().contains("no end"));

    let now = questions
        .iter()
        .map(|words| (words, answer(&mut new(words))));
    assert_whole(&now.collect(), &before);
    assert_eq!(answer(&mut new("notices"))["notices"], json!([]));
    let mut raw = tracker(["bg", "output", "printed", "--raw", "--stream=stdout"]);
    let raw = raw.env("TRACKER_BG_DIR", scratch("jobs")).output().unwrap();
    assert_eq!(raw.stdout, b"one\n\x1b[31mr\xc3\xa9\xffd\x1b[0m\nno end");
    new("wait failed").run().exits(3);
    answer(&mut new("clear"));
    assert_eq!(answer(&mut new("list"))["jobs"], json!([]));
}

/// Its supervisor stays the old program, between the new commands and the new daemon.
fn a_running_job(source: Source) {
    let mut daemon = Daemon::with(source).released().pinned().start();
    let script = r#"(env -i $(command -v fixture) idle --ready hidden &); echo up
        while read -r line; do echo "got $line"; done"#;
    let mut start = old("start --name job --watch second --wait-for up -- sh -c");
    let judge = Judge::finished(start.arg(script).daemon(&daemon).stdout(Stdio::null()));
    read_pid("hidden");
    let cursor = answer(&mut old("output job"))["cursor"].take();
    assert!(daemon.stop().success());
    daemon.launch_upgraded();

    assert_eq!(same_answer("list")["jobs"][0]["status"], "running");
    same_answer("output job");
    answer(&mut new("update job --watch third"));
    for line in ["second", "third"] {
        answer(&mut new(&format!("write job {line}")));
        answer(&mut new(&format!("wait job --timeout 30s --for {line}")));
    }
    let after = format!("output job --after {}", cursor.as_str().unwrap());
    let later = answer(&mut new(&after)).to_string();
    assert!(
        later.contains("got second") && !later.contains("up"),
        "{later}"
    );

    let stopped = answer(new("stop job").daemon(&daemon));
    assert_eq!(stopped["status"], "killed", "{stopped}");
    assert_eq!(stopped["cleanup"]["outcome"], "clean", "{stopped}");
    judge.wait_empty();
    let notices = answer(&mut new("notices"))["notices"].take();
    assert_eq!(kinds(&notices, "/pattern"), ["second", "third"]);
    assert_eq!(kinds(&notices, "/kind"), ["end", "match"]);
}

/// With the daemon gone too, only the stored rules say what to leave.
fn a_job_with_no_supervisor() {
    let rules = "[[spare]]\nname = 'cache'\nexecutables = ['cached']
        [[marker]]\nname = 'TRACKER_JOB'\nkeep = ['STAY=1']\nspare = ['cache']";
    let mut daemon = Daemon::with(Source::Procfs)
        .released()
        .config(rules)
        .start();
    let script = "STAY=1 fixture idle --ready kept & fixture idle --name cached --ready spared &
        fixture idle --ready plain & exec fixture idle --ready command";
    let mut start = old("start --name job -- sh -c");
    let judge = Judge::finished(start.arg(script).daemon(&daemon).stdout(Stdio::null()));
    let [kept, spared, ..] = ["kept", "spared", "plain", "command"].map(read_pid);
    let supervisor = answer(&mut old("list"))["jobs"][0]["supervisor_pid"].as_u64();
    let supervisor = supervisor.unwrap() as u32;
    judge.signal(supervisor, Signal::KILL);
    judge.wait_pid(supervisor);
    daemon.kill();

    let job = &answer(&mut new("list"))["jobs"][0];
    assert_whole(job, &json!({"status": "running", "supervisor_pid": null}));
    let stopped = new("stop job").run().json();
    let mut left = [(kept, "kept"), (spared, "spared")];
    left.sort_unstable();
    assert_eq!(reasons(&stopped["cleanup"]["spared"]), left);
    assert_eq!(judge.left(), left.map(|(pid, _)| pid));
}

fn a_job_belongs_to_the_project_of_its_directory() {
    sh("mkdir -p app/.git app/web && touch app/.git/HEAD")
        .run()
        .exits(0);
    let script = "trap 'echo reloaded' HUP; echo up; while :; do read -r _; done";
    let mut start = old("start --name job --dir app/web --watch up --wait-for up -- sh -c");
    let id = answer(start.arg(script))["job"]["id"].take();
    let id = id.as_str().unwrap();
    let in_app = |words| answer(new(words).current_dir("app"));

    new("stop job").run().exits(2).says(id);
    assert_eq!(answer(&mut new("list"))["jobs"], json!([]));
    assert_eq!(kinds(&answer(&mut new("list --all"))["jobs"], "/id"), [id]);
    new(&format!("restart {id}"))
        .run()
        .exits(2)
        .says("an earlier tracker started it");
    in_app("signal job HUP");
    in_app("wait job --for reloaded --timeout 30s");
    assert_eq!(answer(&mut new(&format!("stop {id}")))["status"], "killed");
    assert_eq!(answer(&mut new("notices"))["notices"], json!([]));
    assert_eq!(
        kinds(&in_app("notices")["notices"], "/kind"),
        ["end", "match"]
    );
}

/// New jobs go to the home directory, and these stay where they are.
fn jobs_under_xdg_state_home() {
    let with_xdg = |mut command: Command| {
        command
            .env_remove("TRACKER_BG_DIR")
            .env("XDG_STATE_HOME", scratch("state"));
        command
    };
    let ask = |words| answer(&mut with_xdg(new(words)));
    answer(&mut with_xdg(old("start --name job -- cat")));
    assert_whole(&ask("list"), &answer(&mut with_xdg(old("list"))));
    with_xdg(new("start --name job -- cat"))
        .run()
        .exits(2)
        .says("already running");
    ask("start --name later -- cat");
    ask("write job heard --close");
    ask("wait job");
    assert_eq!(kinds(&ask("output job")["lines"], "/text"), ["heard"]);
    assert_eq!(kinds(&ask("notices")["notices"], "/name"), ["job"]);
    assert_eq!(ask("clear")["cleared"], json!(["job"]));
    assert_eq!(kinds(&ask("list")["jobs"], "/name"), ["later"]);
}
