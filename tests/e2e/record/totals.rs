//! What a whole job has used, beside the kernel's own figures.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use tracker_tests::*;

use super::{BUILD_TOOLS, MIB, number, read_json};
use crate::metrics::Samples;
use crate::mode::Mode;
use crate::sandboxes::Sandbox;

pub fn tests(suite: &mut Suite) {
    let counted = [Need::Bpf, Need::Cgroups];
    suite
        .test(a_parallel_build_matches_its_cgroup)
        .needs(counted)
        .needs(BUILD_TOOLS);
    suite
        .test(threads_and_short_lives_match_their_cgroup)
        .needs(counted);
    suite.test(restarts_count_nothing_twice).needs(counted);
    suite
        .test(a_job_from_the_release_is_counted_from_the_upgrade)
        .needs([Need::Bpf, Need::Checkout, Need::Release]);
    suite.per_source(shared_pages_count_once);
    suite.per_source(finished_children_count);
    suite
        .test(io_counts_once)
        .needs([Need::Bpf])
        .needs(Disk::NEEDS);
    suite
        .test(the_daemon_samples_peaks_by_itself)
        .needs([Need::Bpf]);
    suite
        .test(a_sandbox_learns_nothing_of_the_job_outside)
        .needs([Need::Bpf, Need::Program("nsenter")]);
    Mode::each(suite, run_prints_and_reports_them, &[]);
}

fn usage(daemon: &Daemon, mark: &Mark) -> Value {
    daemon.call("jobs.usage", json!({"marker": mark.json()}))["usage"].take()
}

fn summary(daemon: &Daemon, mark: &Mark) -> Value {
    daemon.call("jobs.summary", json!({"marker": mark.json()}))["jobs"][0].take()
}

/// Runs the script as a job that is alone in a new cgroup.
fn in_a_cgroup(mark: &Mark, script: &str) -> (Judge, Cgroup) {
    let cgroup = Cgroup::new("job");
    let mut command = sh(format!(
        r#"{}; {} exec sh -c "$0""#,
        cgroup.enter_command(),
        mark.arg()
    ));
    (
        Judge::spawn(command.arg(script).stdin(Stdio::piped())),
        cgroup,
    )
}

/// The last of a process's time is added a moment after its exit.
#[track_caller]
fn assert_within_two_percent(daemon: &Daemon, mark: &Mark, cgroup: &Cgroup) -> Value {
    let stat = fs::read_to_string(cgroup.dir.join("cpu.stat")).unwrap();
    let micros = stat
        .lines()
        .find_map(|line| line.strip_prefix("usage_usec "));
    let expected = micros.unwrap().parse::<u64>().unwrap() / 1000;
    assert!(expected > 500, "{expected} ms is too little to compare");
    let found = wait_for(&format!("the job has used about {expected} ms"), || {
        Some(usage(daemon, mark)).filter(|it| number(&it["cpu_ms"]) * 100 >= expected * 98)
    });
    println!("{} ms, and {expected} ms by the cgroup", found["cpu_ms"]);
    assert!(
        number(&found["cpu_ms"]) * 100 <= expected * 102,
        "{found} against {expected}"
    );
    assert_eq!(found["complete"], true);
    found
}

fn a_parallel_build_matches_its_cgroup() {
    let (daemon, mark) = (Daemon::start(Source::Ebpf), Mark::job());
    write_project(24);
    let script =
        "for i in 1 2 3; do (setsid env -i $(command -v fixture) burn 1 200 &); done; make -s -j4";
    let (job, cgroup) = in_a_cgroup(&mark, script);
    assert!(job.wait().success());
    job.wait_empty();
    assert_within_two_percent(&daemon, &mark, &cgroup);
}

fn threads_and_short_lives_match_their_cgroup() {
    let (daemon, mark) = (Daemon::start(Source::Ebpf), Mark::job());
    let script = "fixture burn 8 100; i=0; while [ $((i += 1)) -le 500 ]; do /bin/true; done";
    let (job, cgroup) = in_a_cgroup(&mark, script);
    assert!(job.wait().success());
    assert_eq!(
        assert_within_two_percent(&daemon, &mark, &cgroup)["processes"],
        502
    );
}

/// Each start attaches new probes beside the old ones, while members exit all the time.
fn restarts_count_nothing_twice() {
    let (mut daemon, mark) = (Daemon::with(Source::Ebpf).pinned().start(), Mark::job());
    let script = r#"i=0; until [ -e enough ] || [ $i = 100000 ]; do fixture burn 1 5; i=$((i + 1)); done; echo $i > count"#;
    let (job, cgroup) = in_a_cgroup(&mark, script);
    (0..5).for_each(|_| daemon.restart());
    wait_until("it has used enough", || {
        number(&usage(&daemon, &mark)["cpu_ms"]) > 1500
    });
    write_file("enough", "");
    job.wait();
    let found = assert_within_two_percent(&daemon, &mark, &cgroup);
    assert_eq!(found["processes"], read_pid("count") + 1);
}

fn a_job_from_the_release_is_counted_from_the_upgrade() {
    let (mut daemon, mark) = (
        Daemon::with(Source::Ebpf).released().pinned().start(),
        Mark::job(),
    );
    let script = "fixture burn 1 300; echo $$ > before; read -r _; fixture burn 1 300; echo $$ > after; read -r _";
    let job = Judge::spawn(sh(script).mark(&mark).stdin(Stdio::piped()));
    read_pid("before");
    daemon.stop();
    daemon.launch_upgraded();
    writeln!(job.stdin.as_ref().unwrap()).unwrap();
    read_pid("after");
    let found = summary(&daemon, &mark);
    assert_eq!(
        (&found["basis"], &found["totals_complete"]),
        (&json!("lineage"), &json!(false))
    );
    assert!(
        (580..850).contains(&number(&found["total_cpu_ms"])),
        "{found}"
    );
}

fn proportional_bytes(pid: u32) -> u64 {
    let sizes = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let line = sizes
        .lines()
        .find_map(|line| line.strip_prefix("Pss:"))
        .unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
}

fn shared_pages_count_once(source: Source) {
    let daemon = Daemon::start(source);
    let (forks, single) = (Mark::job(), Mark::job());
    let job = Judge::spawn(fixture(["share", "64", "40", "forks"]).mark(&forks));
    let _larger = Judge::idle_with(|idle| idle.args(["--ballast", "200"]).mark(&single));
    read_pid("forks");
    let expected: u64 = job.wait_left(41).into_iter().map(proportional_bytes).sum();
    let found = summary(&daemon, &forks);
    println!(
        "{} bytes, and {expected} by the kernel",
        found["memory_bytes"]
    );
    assert!(
        number(&found["memory_bytes"]).abs_diff(expected) < expected / 10,
        "{found}"
    );
    assert!(
        number(&found["peak_memory_bytes"]).abs_diff(expected) < expected / 10,
        "{found}"
    );
    assert!(number(&found["rss_bytes"]) > 41 * 64 * MIB);

    let table = daemon
        .tracker(["jobs", "--sort", "memory"])
        .run()
        .exits(0)
        .stdout;
    let row = |mark: &Mark| table.find(&mark.value).unwrap();
    assert!(row(&single) < row(&forks), "{table}");
    let samples = Samples::of(&daemon);
    let states = ["owned", "unknown"].map(|state| samples.job("job_memory_bytes", &forks, state));
    let resident =
        ["owned", "unknown"].map(|state| samples.job("job_resident_bytes", &forks, state));
    let unshared = resident.iter().sum::<f64>() - states.iter().sum::<f64>();
    assert!(unshared > (39 * 64 * MIB) as f64, "{states:?} {resident:?}");
}

fn finished_children_count(source: Source) {
    let (daemon, mark) = (Daemon::start(source), Mark::job());
    let script = "fixture burn 2 300; fixture burn 1 500; fixture idle --ready idle; :";
    let _job = Judge::spawn(sh(script).mark(&mark));
    read_pid("idle");
    let found = wait_for("they are counted", || {
        Some(summary(&daemon, &mark)).filter(|it| number(&it["total_cpu_ms"]) >= 1080)
    });
    // The live one has only started up, which takes long under emulation. So have the other two.
    let [live, total] = ["cpu_ms", "total_cpu_ms"].map(|name| number(&found[name]));
    let extra = u64::from(slowdown()) * 100;
    assert!(
        total < 1200 + extra + 3 * live && live + 1000 < total,
        "{found}"
    );
    assert_eq!(found["totals_complete"], source == Source::Ebpf);
    let table = daemon
        .tracker(["jobs", "--marker", &mark.arg()])
        .run()
        .stdout;
    assert_eq!(table.contains("s+ "), source == Source::Procfs, "{table}");
    assert!(
        !table.contains(" 0s+ ") && table.matches(" 0s ").count() < 2,
        "{table}"
    );
}

/// The kernel adds a child's I/O to its parent's, which is then read live, and later at its exit.
fn io_counts_once() {
    let (daemon, mark, _disk) = (
        Daemon::start(Source::Ebpf),
        Mark::job(),
        Disk::at(&scratch("disk")),
    );
    let file = scratch("disk/file");
    let script = r#"sh -c 'dd if=/dev/zero of=$0 bs=1M count=4 oflag=direct; dd if=$0 of=/dev/null bs=1M count=3 iflag=direct; :' $0
        echo $$ > done; read -r _"#;
    let mut job = Judge::spawn(sh(script).arg(file).mark(&mark).stdin(Stdio::piped()));
    read_pid("done");
    let assert_counted = || {
        let found = usage(&daemon, &mark);
        let mebibytes = ["read_bytes", "written_bytes"].map(|name| number(&found[name]) / MIB);
        assert_eq!(mebibytes, [3, 4], "{found}");
    };
    assert_counted();
    drop(job.stdin.take());
    job.wait();
    assert_counted();
}

fn the_daemon_samples_peaks_by_itself() {
    let (daemon, mark) = (Daemon::start(Source::Ebpf), Mark::job());
    let script = "fixture idle --ballast 80 --ready large; exec fixture idle --ready small";
    let job = Judge::spawn(sh(script).mark(&mark));
    let large = read_pid("large");
    // No request may take the sample, and only time shows that the daemon has had its turn.
    std::thread::sleep(std::time::Duration::from_secs(7) * slowdown().min(3));
    job.signal(large, Signal::KILL);
    read_pid("small");
    let found = summary(&daemon, &mark);
    assert!(number(&found["memory_bytes"]) < 20 * MIB, "{found}");
    assert!(number(&found["peak_memory_bytes"]) > 80 * MIB, "{found}");
}

fn a_sandbox_learns_nothing_of_the_job_outside() {
    let (daemon, mark) = (Daemon::start(Source::Ebpf), Mark::job());
    let _outside =
        Judge::spawn(sh("fixture burn 1 2000; exec fixture idle --ready out").mark(&mark));
    read_pid("out");
    let sandbox = Sandbox::new(&daemon);
    sandbox.idle(&mark.arg());
    let listed = sandbox.run(&format!("tracker jobs --json --marker {}", mark.arg()));
    let job = listed.exits(0).json()["jobs"][0].take();
    assert!(
        number(&job["total_cpu_ms"]) < 1000 && job["totals_complete"] == false,
        "{job}"
    );
    sandbox
        .run("tracker run --report own.json -- sh -c 'fixture burn 1 300; :'")
        .exits(0);
    let own = read_json("own.json")["usage"].take();
    assert_eq!(
        (&own["processes"], &own["complete"]),
        (&json!(2), &json!(true))
    );
}

fn run_prints_and_reports_them(mode: Mode) {
    let host = mode.set_up();
    let script = "(setsid fixture burn 1 400 &); fixture burn 2 200
        fixture idle --ballast 100 --ready large & read -r _";
    let options = ["--stats", "--report", "report.json", "--linger", "0"];
    let mut run = Judge::capture(host.run(&options, script).stdin(Stdio::piped()));
    read_pid("large");
    // Until the detached one has finished.
    run.wait_left(3);
    drop(run.stdin.take());
    let output = run.output().exits(1).says(" s of CPU, ");
    let usage = read_json("report.json")["usage"].take();
    let extra = u64::from(slowdown()) * 400;
    assert!(
        (780..800 + extra).contains(&number(&usage["cpu_ms"])),
        "{usage}"
    );
    assert!(
        (100..140).contains(&(number(&usage["peak_memory_bytes"]) / MIB)),
        "{usage}"
    );
    let has_probes = matches!(mode, Mode::Probes | Mode::Daemon(Source::Ebpf));
    assert_eq!(usage["complete"], has_probes);
    assert_eq!(
        output.stderr.contains("lower bounds"),
        !has_probes,
        "{output:#?}"
    );
    assert!(
        (if has_probes { 5..=5 } else { 1..=5 }).contains(&number(&usage["processes"])),
        "{usage}"
    );
}
