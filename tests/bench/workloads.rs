//! What the probes and the daemon together cost over a real build and a real test suite.

use std::process::{Command, Stdio};

use tracker_tests::{Daemon, Mark, Source, peers, write_file, write_project};

use crate::crowd::environment;
use crate::measure::{Target, children_cpu_time, cpu_time, report, rounds};
use crate::storm::run_times;

/// Half of the tests run a program, as those of a command-line tool do.
const SUITE: &str = r#"
import json, subprocess, sys
import pytest

@pytest.mark.parametrize("number", range(60))
def test_in_process(number):
    assert json.loads(json.dumps(list(range(number * 100)))) == list(range(number * 100))

@pytest.mark.parametrize("number", range(60))
def test_a_program(number):
    output = subprocess.check_output([sys.executable, "-c", f"print({number})"])
    assert int(output) == number
"#;

fn measure(what: &str, work: &mut Command) {
    let _statistics =
        aya::sys::enable_stats(aya::sys::Stats::RunTime).expect("enable BPF statistics");
    let (daemon, mark) = (Daemon::start(Source::Ebpf), Mark::job());
    work.env_clear()
        .envs(environment(44))
        .env(&mark.name, &mark.value);
    let spent = || {
        [
            run_times(&daemon).values().sum(),
            cpu_time(daemon.pid()),
            children_cpu_time(),
        ]
    };
    let [probes, of_the_daemon, both, own] = rounds(5, || {
        let before = spent();
        assert!(
            work.stdout(Stdio::null())
                .status()
                .expect("start it")
                .success()
        );
        daemon.members(&mark);
        let after = spent();
        let [probes, daemon, own] = [0, 1, 2].map(|at| after[at] - before[at]);
        [probes, daemon, probes + daemon, own]
    });
    println!("{what} used {own}, the probes {probes} and the daemon {of_the_daemon}");
    report(
        "both against the work",
        &both.percent_of(&own),
        "%",
        Target::AtMost(0.3),
    );
}

pub fn make() {
    write_project(50);
    measure(
        "make -j",
        Command::new("make").args(["-j4", "--always-make"]),
    );
}

pub fn pytest() {
    write_file("test_suite.py", SUITE);
    let python = peers::python_with_pytest();
    measure(
        "pytest",
        Command::new(python).args(["-m", "pytest", "-q", "-n", "2"]),
    );
}
