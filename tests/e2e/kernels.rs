//! What differs between kernels. Each test holds on any, and `cargo xtask vm` has the ones that differ.

use std::fs;

use aya::util::KernelVersion;
use tracker_tests::*;

use crate::doctor::check;

pub fn tests(suite: &mut Suite) {
    let (bpf, setpriv) = ([Need::Bpf], [Need::Program("setpriv")]);
    suite
        .test(only_lockdown_drops_probes_and_lineage_holds)
        .needs(bpf);
    suite
        .test(a_command_inherits_no_lifted_memory_limit)
        .needs(bpf);
    // Only this processor has a tracepoint for it.
    if cfg!(target_arch = "x86_64") {
        suite
            .test(no_probe_reads_through_a_null_pointer)
            .needs([Need::Bpf, Need::Program("unshare")]);
    }
    suite
        .test(too_low_a_memory_limit_is_named)
        .needs(bpf)
        .needs(setpriv);
}

fn only_lockdown_drops_probes_and_lineage_holds() {
    let boot_arguments = fs::read_to_string("/proc/cmdline").unwrap();
    let is_locked_down = boot_arguments.contains("lockdown=confidentiality");
    let daemon = Daemon::with(Source::Ebpf).pinned().start();
    let warnings = daemon.call("daemon.status", json!({}))["warnings"].to_string();
    let report = tracker(["doctor", "--json", "--config", "/dev/null"])
        .run()
        .json();
    let probes = check(&report, "probes");
    if is_locked_down {
        for text in [warnings, probes.to_string(), daemon.stderr()] {
            assert!(text.contains("lockdown forbids"), "{text}");
            assert!(text.contains("changes of a process's name"), "{text}");
        }
    } else {
        assert_eq!((warnings.as_str(), &probes["status"]), ("[]", &json!("ok")));
    }

    let mark = Mark::job();
    let judge = Judge::finished(sh("env -i setsid sleep 600 &").mark(&mark));
    assert_eq!(daemon.reap(&mark).exits(0).json()["basis"], "lineage");
    judge.assert_empty();
}

/// Linux 5.10 can panic on such a fault. The leader of a session with no terminal invites one.
fn no_probe_reads_through_a_null_pointer() {
    let _daemon = Daemon::start(Source::Ebpf);
    let script = format!(
        "set -e; mkdir tracefs; mount -t tracefs none tracefs; own=tracefs/instances/{}
         mkdir $own; trap 'rmdir $own' EXIT; faults=$own/events/exceptions/page_fault_kernel
         echo 'comm == \"sleep\"' > $faults/filter; echo 1 > $faults/enable
         setsid sleep 0; echo 0 > $faults/enable; cat $own/trace",
        fresh()
    );
    write_file("trace.sh", script);
    let trace = sh("unshare -m sh trace.sh").run().exits(0).stdout;
    let address = |line: &str| {
        let digits = line.split_once("address=0x")?.1.split(' ').next()?;
        u64::from_str_radix(digits, 16).ok()
    };
    // An exec always faults on the memory of the new program.
    let lowest = trace.lines().filter_map(address).min();
    assert!(lowest >= Some(4096), "{trace}");
}

fn a_command_inherits_no_lifted_memory_limit() {
    let ran =
        sh("ulimit -l 64 && tracker run --report report -- sh -c 'ulimit -l; ulimit -Hl'").run();
    assert_eq!(ran.exits(0).stdout, "64\n64\n");
    let report: Value = serde_json::from_slice(&fs::read("report").unwrap()).unwrap();
    let may_lift = sh("ulimit -l 64 && ulimit -l unlimited")
        .status()
        .unwrap()
        .success();
    let has_probes = may_lift || !counts_maps_as_locked_memory();
    assert_eq!(report["basis"] == "lineage", has_probes, "{report}");
}

fn too_low_a_memory_limit_is_named() {
    let doctor = "setpriv --bounding-set -sys_resource tracker doctor --json --config /dev/null";
    let report = sh(format!("ulimit -l 64 && {doctor}")).run().json();
    let remedy = check(&report, "probes")["remedy"].as_str();
    assert_eq!(
        remedy.map(|remedy| remedy.contains("LimitMEMLOCK")),
        counts_maps_as_locked_memory().then_some(true),
        "{report}"
    );
}

fn counts_maps_as_locked_memory() -> bool {
    KernelVersion::current().unwrap() < KernelVersion::new(5, 11, 0)
}
