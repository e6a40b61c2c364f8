//! A name belongs to a project.

use tracker_tests::*;

use super::{Bg, each, state, words};

pub fn tests(suite: &mut Suite) {
    suite
        .test(is_the_git_worktree_or_else_the_directory)
        .needs([Need::Program("git")]);
    suite.test(only_an_id_reaches_another_projects_job);
    suite.test(a_busy_project_pushes_out_no_others_log);
    suite.test(a_deleted_directory_still_has_its_jobs);
    suite.test(xdg_state_home_stands_in_for_an_unusable_home);
}

fn bg_in(dir: &str, words: &str) -> Finished {
    std::fs::create_dir_all(dir).unwrap();
    Bg::default()
        .command(&format!("--json {words}"))
        .current_dir(dir)
        .run()
}

fn names_in(dir: &str, flags: &str) -> Vec<String> {
    each(
        &bg_in(dir, &format!("list {flags}")).exits(0).json()["jobs"],
        &["name"],
    )
}

fn is_the_git_worktree_or_else_the_directory() {
    let script = "git init -q repo && ln -s repo link && cd repo &&
        git -c user.name=a -c user.email=a@b commit -q --allow-empty -m first && git worktree add -q linked";
    sh(script).run().exits(0);
    bg_in("repo/src", "start --name main --dir / -- cat").exits(0);
    bg_in("repo/linked/src", "start --name linked -- cat").exits(0);
    bg_in("plain", "start --name plain -- cat").exits(0);
    for (dir, expected) in [
        ("repo", &["main"][..]),
        ("link/docs", &["main"]),
        ("repo/linked", &["linked"]),
        ("plain", &["plain"]),
        ("plain/below", &[]),
    ] {
        assert_eq!(names_in(dir, ""), expected, "{dir}");
    }
    assert_eq!(names_in(".", "--all"), ["main", "linked", "plain"]);
    Bg::default()
        .run("list")
        .exits(0)
        .says("running in other projects: 3");
}

fn only_an_id_reaches_another_projects_job() {
    let start = |dir| {
        words(
            &bg_in(dir, "start --name job -- cat").exits(0).json(),
            &["id"],
        )
    };
    let (bg, theirs) = (Bg::default(), start("other"));
    for words in [
        "stop job",
        "write job hi",
        "update job --clear",
        "clear job",
        "restart job",
        "signal job KILL",
        "attach job",
        "wait job",
        "logs job",
    ] {
        bg.run(words).exits(2).says(&theirs).says("/other");
    }
    assert!(bg.stdout("list --all").contains(&theirs));
    let ours = start(".");
    assert_eq!(bg.json("stop job")["id"], ours);
    bg.stdout(&format!("write {theirs} heard --close"));
    assert_eq!(
        state(&bg_in("other", "wait job").json()["job"]),
        "exited exit 0"
    );

    assert_eq!(each(&bg.json("notices")["notices"], &["id"]), [ours]);
    assert_eq!(bg.json("clear")["cleared"], json!(["job"]));
    assert_eq!(bg.stdout(&format!("logs {theirs}")), "heard\n");
    assert_eq!(
        each(&bg.json("notices --all")["notices"], &["id"]),
        [theirs]
    );
    assert_eq!(bg.json("clear --all")["cleared"], json!(["job"]));
}

fn a_busy_project_pushes_out_no_others_log() {
    let bg = Bg::finished("", "echo kept");
    for _ in 0..51 {
        bg_in("busy", "start --name job -- /no/such/program").exits(2);
    }
    assert_eq!(names_in("busy", "").len(), 50);
    assert_eq!(bg.stdout("output job"), "kept\n");
}

fn a_deleted_directory_still_has_its_jobs() {
    let script = "mkdir gone && cd gone && tracker bg start --name job -- cat && rmdir ../gone &&
        ! tracker bg restart job && tracker bg write job alive && tracker bg stop job";
    sh(script).run().exits(0).says("cannot use the directory");
}

fn xdg_state_home_stands_in_for_an_unusable_home() {
    let mut script = sh("tracker bg start --name job -- true && tracker bg wait job");
    script.env("HOME", write_file("file", ""));
    script.run().exits(3).says("cannot create");
    script
        .env("XDG_STATE_HOME", scratch("state"))
        .run()
        .exits(0);
}
