//! Signals of the caller's choice.

use tracker_tests::*;

use super::mcp_server::Server;
use super::{Bg, on_every_host, replace_unseen, state};

pub fn tests(suite: &mut Suite) {
    on_every_host(suite, reaches_the_command_or_its_group);
    suite.test(over_mcp);
    suite
        .test(never_reaches_a_later_process_with_the_pid)
        .needs([Need::Root]);
}

const RELOADER: &str = "trap 'echo reloaded' HUP; echo up; while :; do read _; done";

fn reaches_the_command_or_its_group(source: Option<Source>) {
    let bg = Bg::on(source);
    let others = "fixture idle --ready child & setsid fixture idle --ready apart &
        TRACKER_KEEP=1 fixture idle --ready kept &";
    let job = bg.start("--wait-for up", &format!("{others} {RELOADER}"))["job"].take();
    let [child, apart, kept] = ["child", "apart", "kept"].map(read_pid);
    for spelling in ["HUP", "sighup", "1", "-HUP"] {
        let after = bg.json("output job")["cursor"].take();
        assert_eq!(
            bg.json(&format!("signal job {spelling}"))["pids"],
            json!([job["pid"]])
        );
        bg.stdout(&format!(
            "wait job --for reloaded --after {}",
            after.as_str().unwrap()
        ));
    }
    assert!(procfs::is_live(child));
    assert_eq!(
        bg.json("signal job HUP --group")["pids"],
        json!([job["pid"], child])
    );
    wait_until("the child is gone", || !procfs::is_live(child));
    assert!(procfs::is_live(apart) && procfs::is_live(kept));
    bg.stdout("stop job");
    bg.run("signal job HUP").exits(2).says("has finished");
}

fn over_mcp() {
    let mut server = Server::alone();
    server.call(
        "start",
        json!({"name": "job", "command": RELOADER, "wait_for": "up"}),
    );
    server.call("signal", json!({"name": "job", "signal": "HUP"}));
    assert_eq!(
        server.call("wait", json!({"name": "job", "pattern": "reloaded"}))["outcome"],
        "matched"
    );
    server.call("signal", json!({"name": "job", "signal": 9}));
    assert_eq!(
        state(&server.call("wait", json!({"name": "job"}))["job"]),
        "killed signal 9"
    );
}

fn never_reaches_a_later_process_with_the_pid() {
    let bg = Bg::default();
    let job = bg.start("", "setsid fixture idle --ready rest & exec sleep 600");
    read_pid("rest");
    let bystander = replace_unseen(&job);
    bg.run("signal job TERM --group").exits(2).says("has ended");
    bystander.assert_untouched();
}
