//! Pinned probes carry lineage through crashes and upgrades, or say that they did not.

use std::process::Stdio;
use std::time::Instant;
use std::{fs, thread};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tracker_tests::*;

pub fn tests(suite: &mut Suite) {
    for (name, has_others) in [("beside_another", true), ("of_the_last_member", false)] {
        suite
            .row(a_skipped_fork_never_gives_a_false_clean, name, has_others)
            .needs([Need::Bpf]);
    }
    suite
        .test(a_hundred_kills_lose_no_member)
        .needs([Need::Bpf])
        .slow();
    suite
        .test(an_upgrade_under_a_storm_has_no_gap)
        .needs([Need::Bpf])
        .exclusive();
    suite.test(a_changed_marker_list).needs([Need::Bpf]);
    for (name, limits) in [
        ("processes", "processes = 100000"),
        ("marks", "marks = 4096"),
        ("ring", "ring-bytes = 65536"),
    ] {
        suite
            .row(changed_sizes_are_migrated, name, limits)
            .needs([Need::Bpf]);
    }
    suite
        .test(a_migration_into_too_small_a_map)
        .needs([Need::Bpf]);
    suite
        .test(an_unknown_layout_is_never_read)
        .needs([Need::Bpf]);
    suite
        .test(a_full_mark_map_loses_no_member)
        .needs([Need::Bpf]);
}

/// A job whose owner has exited, leaving one process.
pub struct Leak {
    pub mark: Mark,
    pub judge: Judge,
    pub pid: u32,
}

impl Leak {
    /// One that has shed its environment, so that only lineage finds it.
    pub fn hidden(mark: Mark) -> Self {
        Self::start(mark, "env -i")
    }

    /// `prefix` goes before the command of the process that is left.
    pub fn start(mark: Mark, prefix: &str) -> Self {
        let ready = fresh();
        let script = format!("({prefix} $(command -v fixture) idle --ready {ready} &)");
        let judge = Judge::finished(sh(script).mark(&mark));
        let pid = read_pid(ready);
        Self { mark, judge, pid }
    }

    #[track_caller]
    pub fn assert_reaped(&self, daemon: &Daemon, basis: &str) {
        let report = daemon.reap(&self.mark).exits(0).json();
        assert_eq!(report["basis"], basis, "{report}");
        assert_eq!(pids(&report["terminated"]), [self.pid], "{report}");
        self.judge.assert_empty();
    }
}

fn pinned() -> Daemon {
    Daemon::with(Source::Ebpf).pinned().start()
}

/// The one generation in the pin directory, which has one link for each probe.
#[track_caller]
pub fn only_generation(daemon: &Daemon) -> String {
    let named = |directory, prefix| -> Vec<String> {
        let entries = fs::read_dir(directory).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.starts_with(prefix)).collect()
    };
    let [generation] = named(daemon.pin_dir(), "v").try_into().unwrap();
    assert_eq!(named(daemon.pin_dir().join(&generation), "link-").len(), 9);
    generation
}

/// Of each ten kills, one hits a daemon that has just been asked to reap, and nine fall anywhere in
/// the time that a start takes. A job begins after each.
fn a_hundred_kills_lose_no_member() {
    let mut random = SmallRng::seed_from_u64(1);
    let mut daemon = pinned();
    daemon.kill();
    let began = Instant::now();
    daemon.launch();
    let mut start_takes = began.elapsed();
    for _ in 0..10 {
        let stubborn = Mark::job();
        let half_reaped = Judge::idle_with(|idle| idle.arg("--ignore-term").mark(&stubborn));
        let mut client = daemon.connect(Framing::Lines);
        let params = json!({"marker": stubborn.json(), "grace_ms": 600_000});
        client.request("jobs.reap", params);
        thread::sleep(start_takes.mul_f64(random.random::<f64>() / 2.0));
        daemon.kill();
        let mut leaks = vec![Leak::hidden(Mark::job())];
        for _ in 0..9 {
            let mut doomed = daemon.command().stderr(Stdio::null()).spawn().unwrap();
            thread::sleep(start_takes.mul_f64(random.random::<f64>() * 1.1));
            assert_eq!(doomed.try_wait().unwrap(), None, "the daemon did not start");
            doomed.kill().unwrap();
            doomed.wait().unwrap();
            leaks.push(Leak::hidden(Mark::job()));
        }
        let began = Instant::now();
        daemon.launch();
        start_takes = began.elapsed();
        for leak in leaks {
            leak.assert_reaped(&daemon, "lineage");
        }
        assert_eq!(daemon.reap(&stubborn).exits(0).json()["basis"], "lineage");
        half_reaped.assert_empty();
        only_generation(&daemon);
    }
}

/// A process that hops pids with no environment is lost for good if one of its forks is missed.
fn an_upgrade_under_a_storm_has_no_gap() {
    let mut daemon = pinned();
    let storm = Storm::start(1_000_000);
    for _ in 0..3 {
        let (mark, ready) = (Mark::job(), fresh());
        let hop = format!(
            "TRACKER_TEST_SLOWDOWN={} $(command -v fixture) hop",
            slowdown()
        );
        let script = format!("for i in 1 2 3 4; do env -i {hop} {ready}$i & done");
        let hoppers = Judge::finished(sh(script).mark(&mark));
        (1..=4).for_each(|hopper| _ = read_pid(format!("{ready}{hopper}")));
        assert!(daemon.stop().success());
        daemon.launch();
        assert!(!hoppers.is_empty());
        let report = daemon.reap(&mark).exits(0).json();
        assert_eq!(report["basis"], "lineage", "{report}");
        hoppers.assert_empty();
        only_generation(&daemon);
    }
    assert!(storm.stop() > 100);
}

fn a_changed_marker_list() {
    let [dropped, staying, added] = [(); 3].map(|()| Mark::private().name);
    let config = |names: [&String; 2]| {
        let tables = names.map(|name| format!("[[marker]]\nname = {name:?}\n"));
        tables.concat()
    };
    let mut daemon = Daemon::with(Source::Ebpf)
        .pinned()
        .config(config([&dropped, &staying]))
        .start();
    let of_dropped = Leak::start(Mark::of(&dropped), "");
    let of_staying = Leak::hidden(Mark::of(&staying));
    let of_added = Leak::start(Mark::of(&added), "");

    // Each place in the list now has another marker.
    daemon.write_config(&config([&staying, &added]));
    daemon.restart();
    for (name, leak) in [(&staying, &of_dropped), (&added, &of_staying)] {
        let (name, value) = (name.clone(), leak.mark.value.clone());
        assert_eq!(daemon.members(&Mark { name, value }), [0; 0]);
    }
    of_staying.assert_reaped(&daemon, "lineage");
    of_added.assert_reaped(&daemon, "scan");
    Leak::hidden(Mark::of(&added)).assert_reaped(&daemon, "lineage");

    // Nothing followed the dropped marker in between.
    daemon.write_config(&config([&dropped, &added]));
    daemon.restart();
    of_dropped.assert_reaped(&daemon, "scan");
}

fn changed_sizes_are_migrated(limits: &str) {
    let mut daemon = pinned();
    let before = only_generation(&daemon);
    let leak = Leak::hidden(Mark::job());
    let kept = Leak::start(Mark::job(), "TRACKER_KEEP=1 env -i");
    daemon.write_config(&format!("[limits]\n{limits}"));
    daemon.restart();
    assert_ne!(only_generation(&daemon), before);

    leak.assert_reaped(&daemon, "scan");
    let report = daemon.reap(&kept.mark).exits(0).json();
    assert_eq!(reasons(&report["spared"]), [(kept.pid, "kept")]);
    Leak::hidden(Mark::job()).assert_reaped(&daemon, "lineage");
}

fn a_migration_into_too_small_a_map() {
    let mut daemon = pinned();
    let leaks = [(); 4].map(|()| Leak::hidden(Mark::job()));
    daemon.write_config("[limits]\nprocesses = 2");
    daemon.restart();
    for leak in leaks {
        let report = daemon.check(&leak.mark).json();
        assert_ne!(report["outcome"], "clean", "{report}");
    }
}

fn an_unknown_layout_is_never_read() {
    let mut daemon = pinned();
    let (hidden, visible) = (Leak::hidden(Mark::job()), Leak::start(Mark::job(), ""));
    let ours = only_generation(&daemon);
    daemon.kill();
    let newer = format!("v999-{}", ours.split_once('-').unwrap().1);
    fs::rename(daemon.pin_dir().join(&ours), daemon.pin_dir().join(newer)).unwrap();
    daemon.launch();
    assert_eq!(only_generation(&daemon), ours);

    assert_eq!(daemon.check(&hidden.mark).exits(0).json()["basis"], "scan");
    visible.assert_reaped(&daemon, "scan");
    Leak::hidden(Mark::job()).assert_reaped(&daemon, "lineage");
}

fn a_full_mark_map_loses_no_member() {
    let config = "[limits]\nmarks = 4";
    let mut daemon = Daemon::with(Source::Ebpf).pinned().config(config).start();
    daemon.kill();
    let leaks = [(); 8].map(|()| Leak::hidden(Mark::job()));
    daemon.launch();
    for leak in &leaks {
        assert_eq!(daemon.members(&leak.mark), [leak.pid]);
    }
    leaks[7].assert_reaped(&daemon, "scan");
    let status = daemon.call("daemon.status", json!({}));
    assert!(status["map_failures"].as_u64() > Some(0), "{status}");
}

/// The kernel cannot be made to skip a run, so the pinned maps are put in the state that one leaves:
/// a process with no entry, and a count of skips that no rebuild has made up for.
fn a_skipped_fork_never_gives_a_false_clean(has_others: bool) {
    use aya::maps::{Array, HashMap, Map, MapData};

    let mut daemon = pinned();
    let (mark, maps) = (Mark::job(), daemon.pin_dir().join(only_generation(&daemon)));
    let (followed, skipped) = (
        has_others.then(|| Judge::idle(&mark)),
        Leak::hidden(mark.clone()),
    );
    let others = Vec::from_iter(followed.as_ref().map(Judge::pid));
    // An answer drains the ring, where the next daemon would find the fork.
    assert_eq!(daemon.members(&mark).len(), others.len() + 1);
    daemon.kill();
    let open = |name| MapData::from_pin(maps.join(name)).unwrap();
    let mut processes =
        HashMap::<_, u32, [u8; 440]>::try_from(Map::HashMap(open("PROCESSES"))).unwrap();
    processes.remove(&skipped.pid).unwrap();
    let mut meta = Array::<_, [u64; 35]>::try_from(Map::Array(open("META"))).unwrap();
    let mut words = meta.get(&0, 0).unwrap();
    words[2] += 1;
    meta.set(0, words, 0).unwrap();
    daemon.launch();

    assert_eq!(daemon.call("daemon.status", json!({}))["skipped_runs"], 1);
    let report = daemon.reap(&mark).exits(3).json();
    assert_eq!(pids(&report["terminated"]), others);
    assert_eq!(report["outcome"], "unknown");
    assert!(!skipped.judge.is_empty());
    Leak::hidden(Mark::job()).assert_reaped(&daemon, "lineage");
}
