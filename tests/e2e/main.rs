//! End-to-end tests of the built binary: one module a topic. `tracker_tests` is the harness.

mod background;
mod commands;
mod crowds;
mod currency;
mod daemon;
mod deferred;
mod escapes;
mod examples;
mod gate;
mod harness;
mod hooks;
mod lifetimes;
mod limits;
mod lineage;
mod mode;
mod permissions;
mod policies;
mod reap;
mod run;
mod socket;
mod spare_rules;
mod spares;
mod state;
mod traps;
mod inspect;
mod panes;

use std::process::ExitCode;

use tracker_tests::Suite;

fn main() -> ExitCode {
    let mut suite = Suite::default();
    background::tests(&mut suite);
    commands::tests(&mut suite);
    currency::tests(&mut suite);
    daemon::tests(&mut suite);
    escapes::tests(&mut suite);
    harness::tests(&mut suite);
    limits::tests(&mut suite);
    lineage::tests(&mut suite);
    permissions::tests(&mut suite);
    reap::tests(&mut suite);
    run::tests(&mut suite);
    socket::tests(&mut suite);
    spares::tests(&mut suite);
    traps::tests(&mut suite);
    examples::tests(&mut suite);
    crowds::tests(&mut suite);
    deferred::tests(&mut suite);
    gate::tests(&mut suite);
    hooks::tests(&mut suite);
    lifetimes::tests(&mut suite);
    policies::tests(&mut suite);
    spare_rules::tests(&mut suite);
    state::tests(&mut suite);
    inspect::tests(&mut suite);
    panes::tests(&mut suite);
    suite.run()
}
