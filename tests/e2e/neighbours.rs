//! One user cannot spoil it for another.

use tracker_tests::*;

pub fn tests(suite: &mut Suite) {
    let needs = [Need::Bpf, Need::Cgroups];
    for (name, noise) in Noise::EVENTS {
        (suite.row(a_flood_displaces_no_event, name, noise))
            .needs(needs)
            .exclusive();
    }
    suite
        .test(a_move_with_no_event_is_known)
        .needs(needs)
        .exclusive();
    suite
        .test(a_crowd_leaves_room_in_the_process_map)
        .needs([Need::Bpf])
        .exclusive();
    suite
        .test(a_crowd_of_many_uids_leaves_room_too)
        .needs([Need::Bpf])
        .exclusive();
}

const HIDE: &str = "env -i $(command -v fixture) idle --ready";

fn status(daemon: &Daemon, user: User) -> Value {
    daemon.connect_as(user).call("daemon.status", json!({}))
}

/// The daemon stands still meanwhile, and the flood is five times what its ring holds.
fn a_flood_displaces_no_event(noise: Noise) {
    let config = "[limits]\nring-bytes = 262144";
    let (daemon, mark) = (
        Daemon::with(Source::Ebpf).config(config).start(),
        Mark::job(),
    );
    let [flooder, neighbour] = [0, 1].map(User::nth);
    let before = status(&daemon, neighbour);
    daemon.pause();
    let _flood = Flood::start(flooder, noise, (8, 2000));
    let job = Judge::finished(sh(format!("{HIDE} hidden &")).mark(&mark).user(neighbour));
    read_pid("hidden");
    daemon.resume();

    let after = status(&daemon, neighbour);
    assert_eq!(
        (&after["lost_events"], &after["rebuilds"]),
        (&json!(0), &before["rebuilds"])
    );
    let verdict = (daemon.connect_as(neighbour)).call("jobs.reap", json!({"marker": mark.json()}));
    assert_eq!(
        [&verdict["outcome"], &verdict["basis"]],
        ["clean", "lineage"]
    );
    job.assert_empty();
}

fn a_move_with_no_event_is_known() {
    let (daemon, moved) = (Daemon::start(Source::Ebpf), Judge::idle(&Mark::job()));
    let cgroups = ["a", "b", "c"].map(Cgroup::new);
    let members = |cgroup: &Cgroup| {
        pids(&daemon.call("processes.list", json!({"cgroup": cgroup.path}))["processes"])
    };
    for last in [2, 0, 2] {
        (0..600).for_each(|turn| cgroups[turn % 2].add(moved.pid()));
        cgroups[last].add(moved.pid());
        let expected = [0, 1, 2].map(|at| Vec::from_iter((at == last).then_some(moved.pid())));
        assert_eq!(cgroups.each_ref().map(members), expected);
    }
}

fn a_crowd_leaves_room_in_the_process_map() {
    let config = format!("[limits]\nprocesses = {}", procfs::table().len() + 400);
    let mut daemon = Daemon::with(Source::Ebpf).config(config).pinned().start();
    let ([crowder, neighbour], mark) = ([0, 1].map(User::nth), Mark::job());
    let script = format!("for i in $(seq 500); do sleep 600 & done; {HIDE} last &");
    let rebuilds = status(&daemon, neighbour)["rebuilds"].clone();
    let crowd = Judge::finished(sh(script).mark(&mark).user(crowder));
    read_pid("last");
    assert_eq!(status(&daemon, neighbour)["rebuilds"], rebuilds);

    for _ in 0..2 {
        let mut run = daemon.tracker(["run", "--strict", "--json", "--", "sh", "-c", "/bin/true"]);
        (run.user(neighbour).run().exits(0)).says(r#""basis":"lineage""#);
        let [own, others] =
            [crowder, neighbour].map(|it| status(&daemon, it)["warnings"].to_string());
        let named = format!("processes of uid {}", crowder.0);
        assert!(own.contains(&named), "{own}");
        assert!(
            others.contains("nearly full") && !others.contains(&named),
            "{others}"
        );
        daemon.restart();
    }

    let verdict = (daemon.connect_as(crowder)).call("jobs.reap", json!({"marker": mark.json()}));
    assert_ne!(verdict["outcome"], "clean", "{verdict}");
    drop(crowd);
    assert_eq!(status(&daemon, crowder)["warnings"], json!([]));
    let mut run = daemon.tracker(["run", "--strict", "--json", "--", "true"]);
    (run.user(crowder).run().exits(0)).says(r#""basis":"lineage""#);
}

/// As a user's subordinate uids would be. Each has few processes.
fn a_crowd_of_many_uids_leaves_room_too() {
    const UIDS_OF_A_USER: u32 = 1 << 16;
    let config = format!("[limits]\nprocesses = {}", procfs::table().len() + 400);
    let daemon = Daemon::with(Source::Ebpf).config(config).start();
    let (first, neighbour) = (User::nth(0).0, User(User::nth(0).0 + 2 * UIDS_OF_A_USER));
    let five = "for i in 1 2 3 4 5; do sleep 600 & done";
    let script = format!(
        "for uid in $(seq {first} {}); do setpriv --reuid=$uid sh -c '{five}'; done",
        first + 119
    );
    let _crowd = Judge::finished(&mut sh(script));

    let mut run = daemon.tracker(["run", "--strict", "--json", "--", "sh", "-c", "/bin/true"]);
    (run.user(neighbour).run().exits(0)).says(r#""basis":"lineage""#);
    let warnings = status(&daemon, neighbour)["warnings"].to_string();
    assert!(warnings.contains("nearly full"), "{warnings}");
}
