//! One user's processes that cause an event in a tight loop.

use std::os::unix::fs::chown;

use crate::{Cgroup, Judge, User, fresh, read_pid, sh};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Noise {
    /// No event at all.
    Spin,
    Renames,
    Signals,
    Threads,
    /// Between two cgroups.
    Moves,
}

impl Noise {
    pub const EVENTS: [(&str, Self); 4] = [
        ("renames", Self::Renames),
        ("signals", Self::Signals),
        ("threads", Self::Threads),
        ("moves", Self::Moves),
    ];
}

/// `fixture flood` under a judge. A test that uses one is `exclusive()`, and needs cgroups.
pub struct Flood(#[expect(dead_code, reason = "it ends the processes when it is dropped")] Judge);

impl Flood {
    /// Returns once each process has been through so many rounds. They go on for a minute at most.
    pub fn start(user: User, noise: Noise, (processes, rounds): (u32, u32)) -> Self {
        let (name, noise) = (fresh(), format!("{noise:?}").to_lowercase());
        let cgroups = ["", "/a", "/b"].map(|leaf| Cgroup::new(&format!("{name}{leaf}")));
        let [top, a, b] = cgroups
            .each_ref()
            .map(|cgroup| cgroup.dir.join("cgroup.procs"));
        for file in [&top, &a, &b] {
            chown(file, Some(user.0), None).expect("delegate a cgroup");
        }
        let (a, b, become_the_user) = (a.display(), b.display(), user.setpriv().join(" "));
        let flood =
            format!("{become_the_user} fixture flood {noise} {rounds} {name}-$i '{a}' '{b}'");
        let enter = cgroups[1].enter_command();
        let script = format!("{enter}; for i in $(seq {processes}); do {flood} & done");
        let judge = Judge::finished(&mut sh(script));
        (1..=processes).for_each(|number| _ = read_pid(format!("{name}-{number}")));
        Self(judge)
    }
}
