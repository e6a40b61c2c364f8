//! The benchmarks of `cargo xtask bench`. Each measures the tracker beside its peer, in turns, and
//! prints ratios. They borrow the tests' supervisor, which ends whatever they start.

mod capture;
mod crowd;
mod leaks;
mod lookup;
mod measure;
mod neighbours;
mod panes;
mod reap;
mod resources;
mod storm;
mod workloads;

use tracker_tests::{Need, Suite};

fn main() -> std::process::ExitCode {
    let mut suite = Suite::default();
    let needs = [Need::Bpf, Need::Cgroups, Need::Checkout];
    suite.test(lookup::a_job_among_many).needs(needs).slow();
    suite.test(leaks::ten_among_many).needs(needs).slow();
    suite.test(panes::fifty_panes).needs(needs).slow();
    suite.test(storm::probes).needs(needs).slow();
    suite.test(storm::daemon).needs(needs).slow();
    suite
        .test(storm::beside_forkstat)
        .needs(needs)
        .needs([Need::Program("forkstat")])
        .slow();
    suite
        .test(storm::beside_bpftrace)
        .needs(needs)
        .needs([Need::Program("bpftrace")])
        .slow();
    suite.test(reap::a_thousand_processes).needs(needs).slow();
    suite.test(reap::run_true).needs(needs).slow();
    suite
        .test(resources::scrape_memory_and_idle)
        .needs(needs)
        .needs([Need::Program(resources::EXPORTER)])
        .slow();
    suite.test(workloads::make).needs(needs).slow();
    suite.test(workloads::pytest).needs(needs).slow();
    suite
        .test(neighbours::a_gate_beside_floods)
        .needs(needs)
        .slow();
    suite
        .test(neighbours::ten_times_the_strain)
        .needs(needs)
        .needs([Need::MemoryCgroups])
        .slow();
    suite.test(capture::a_gigabyte).slow();
    suite.run()
}
