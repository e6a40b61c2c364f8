//! A daemon that runs out of descriptors.

use std::os::unix::process::{CommandExt as _, ExitStatusExt};
use std::path::Path;
use std::thread;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use tracker_tests::*;

/// A reap has to get by with fewer free descriptors than this.
const PLENTY: usize = 32;
/// Each is one more chance that just the read which tells that it is spared fails.
const SPARED: usize = 24;

/// The file that the daemon has to read to know that a process is spared.
#[derive(Clone, Copy, PartialEq)]
enum Evidence {
    CommandLine,
    Cgroup,
}

pub fn tests(suite: &mut Suite) {
    for (name, evidence, needs) in [
        ("command_line", Evidence::CommandLine, None),
        ("cgroup", Evidence::Cgroup, Some(Need::Cgroups)),
    ] {
        suite
            .row_per_source(a_shortage_that_comes_and_goes, name, evidence)
            .needs(needs);
    }
    suite.per_source(each_number_of_free_descriptors);
    suite.test(a_new_client_is_refused_at_once);
}

fn a_new_client_is_refused_at_once() {
    let daemon = Daemon::start(Source::Procfs);
    let before = Limit::leaving(0, daemon.pid()).impose();
    for _ in 0..3 {
        (daemon.tracker(["status"]).run().exits(3))
            .says("cannot take another client")
            .says("Too many open files");
    }
    before.impose();
    daemon.tracker(["status"]).run().exits(0);
}

/// As when other clients connect and leave: one read fails, and the next succeeds.
fn a_shortage_that_comes_and_goes(source: Source, evidence: Evidence) {
    let mut trial = Trial::new(source, evidence);
    let pid = trial.daemon.pid();
    for _ in 0..4 {
        trial.is_clean(SPARED, |reap| {
            let limit = Limit::leaving(0, pid);
            thread::scope(|scope| {
                let reap = scope.spawn(reap);
                while !reap.is_finished() {
                    limit.impose().impose();
                }
            });
        });
    }
}

fn each_number_of_free_descriptors(source: Source) {
    let mut trial = Trial::new(source, Evidence::CommandLine);
    let pid = trial.daemon.pid();
    let least = (0..PLENTY).find(|&free| {
        println!("with {free} free");
        trial.is_clean(1, |reap| {
            let before = Limit::leaving(free, pid).impose();
            reap();
            before.impose();
        })
    });
    assert_ne!(least, Some(0), "the limit did not reach the daemon");
    assert_ne!(least, None, "{PLENTY} descriptors were not enough");
}

struct Trial {
    daemon: Daemon,
    /// Connected beforehand, since the daemon needs a descriptor to accept it.
    client: Client,
    cgroup: Option<Cgroup>,
}

impl Trial {
    fn new(source: Source, evidence: Evidence) -> Self {
        let daemon = Daemon::start(source);
        let mut client = daemon.connect(Framing::Lines);
        client.call("daemon.ping", json!({}));
        let cgroup = (evidence == Evidence::Cgroup).then(|| Cgroup::new("services"));
        Self {
            daemon,
            client,
            cgroup,
        }
    }

    /// Reaps a new job of one plain process and some spared ones, when `starve` calls for that.
    fn is_clean(&mut self, spared: usize, starve: impl FnOnce(&mut (dyn FnMut() + Send))) -> bool {
        let mark = Mark::job();
        let start_spared = |_| {
            let judge = Judge::idle_with(|idle| idle.arg0("cached").mark(&mark));
            self.cgroup
                .iter()
                .for_each(|cgroup| cgroup.add(judge.pid()));
            judge
        };
        let (spared, plain) = (
            Vec::from_iter((0..spared).map(start_spared)),
            Judge::idle(&mark),
        );
        let rule = match &self.cgroup {
            Some(cgroup) => format!("cgroup:{}", cgroup.path),
            None => "executable:cached".into(),
        };
        let params = json!({"marker": mark.json(), "spare": [rule], "grace_ms": 100});

        let mut answer = Value::Null;
        starve(&mut || {
            let (Ok(said) | Err(said)) = self.client.try_call("jobs.reap", params.clone());
            answer = said;
        });
        let is_clean = answer["outcome"] == "clean";
        assert!(!spared.iter().any(Judge::is_empty), "signalled: {answer}");
        assert!(!is_clean || plain.is_empty(), "a false clean: {answer}");

        // A read that failed is not remembered.
        let verdict = self.client.call("jobs.reap", params);
        assert_eq!(verdict["outcome"], "clean", "afterwards: {verdict}");
        plain.assert_empty();
        for judge in spared {
            judge.signal(judge.pid(), Signal::USR1);
            assert_eq!(judge.wait().signal(), Some(libc::SIGUSR1), "{answer}");
        }
        is_clean
    }
}

/// A limit on the descriptors of a child of the test.
struct Limit(Option<Pid>, Rlimit);

impl Limit {
    fn leaving(free: usize, pid: u32) -> Self {
        // The limit is on a descriptor's number, so the gaps below it are free too.
        let is_unused = |number: &u64| !Path::new(&format!("/proc/{pid}/fd/{number}")).is_symlink();
        let limit = Rlimit {
            // A look can fall into a moment in which the daemon reads about some other process.
            current: (0..20)
                .filter_map(|_| (0..).filter(is_unused).nth(free))
                .min(),
            ..getrlimit(Resource::Nofile)
        };
        Self(Pid::from_raw(pid as i32), limit)
    }

    /// Returns the limit that held before.
    fn impose(&self) -> Self {
        Self(self.0, prlimit(self.0, Resource::Nofile, self.1).unwrap())
    }
}
