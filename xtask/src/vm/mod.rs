//! `cargo xtask vm`: the end-to-end tests that load the probes, on other kernels.

mod archive;
pub mod kernel;
pub mod machine;
pub mod systemd;
pub mod tree;

use std::env;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use self::kernel::{Kernel, Series};
use self::machine::Machine;
use self::tree::Tree;
use crate::architecture::Architecture;
use crate::debian::{self, Program};
use crate::shell::{self, command};

/// The release of Debian that the guests are made of.
const SUITE: &str = "bookworm";

/// One test of each thing that the probes ask of a kernel.
const QUICK: &[&str] = &[
    "daemon::pinned_probes_follow_lineage_while_the_daemon_is_down",
    "escapes::reap_stops::cleared_environment::ebpf",
    "escapes::reap_stops::leader_thread_exits::ebpf",
    "kernels::a_command_inherits_no_lifted_memory_limit",
    "kernels::no_probe_reads_through_a_null_pointer",
    "kernels::only_lockdown_drops_probes_and_lineage_holds",
    "limits::a_mark_deep_in_a_large_environment::ebpf",
    "preexisting::a_new_marker_is_inherited_with_its_keeps",
    "sandboxes::commands::events_name_even_the_shortest_process",
    "traps::follows_cgroups::ebpf",
    "traps::reads_a_rewritten_title::ebpf",
];

/// The tests whose subject is the probes or their maps. The others only use them.
const OF_THE_PROBES: &[&str] = &[
    "daemon::pinned",
    "escapes::reap_stops",
    "kernels::",
    "lifetimes::descendants",
    "limits::a_full",
    "limits::a_mark",
    "limits::a_value",
    "limits::nested",
    "lineage::",
    "neighbours::",
    "preexisting::a_new_marker",
    "preexisting::a_reload",
    "record::deaths::by_",
    "record::deaths::with_no_sender",
    "record::totals::finished_children",
    "record::totals::restarts",
    "record::totals::threads",
    "restarts::a_full_mark_map",
    "restarts::a_skipped_fork",
    "restarts::changed_sizes",
    "sandboxes::commands::events",
    "traps::",
];

/// What the tests run, beyond what every Debian system has.
const GUEST_PROGRAMS: &[Program] = &[
    ("bash", "bash"),
    ("busybox", "busybox"),
    ("faketime", "faketime"),
    ("perl", "perl"),
    ("ssh-agent", "openssh-client"),
    ("tmux", "tmux"),
];
const FAKETIME_LIBRARY: &str = "/usr/lib/x86_64-linux-gnu/faketime/libfaketime.so.1";

/// What the checks that are written in Python share.
pub const SCRIPTS: &[(&str, &str)] = &[
    ("observe.py", include_str!("observe.py")),
    ("report.py", include_str!("report.py")),
];

const QUICK_TIME_LIMIT: Duration = Duration::from_secs(10 * 60);
const TIME_LIMIT: Duration = Duration::from_secs(3 * 60 * 60);

#[derive(clap::Args)]
pub struct Options {
    /// Only this kernel [default: each in turn]
    #[arg(long)]
    kernel: Option<Series>,
    /// When the kernel preempts its own code. `lazy` needs Linux 7 [default: the kernel's own]
    #[arg(long, value_parser = ["lazy", "full"])]
    preempt: Option<String>,
    /// Boot with `lockdown=confidentiality`, which forbids the probes that only inform
    #[arg(long)]
    lockdown: bool,
    /// Run the long tests at full length, and show what each test prints
    #[arg(long)]
    long: bool,
    /// Only one test of each thing that the probes ask of a kernel
    #[arg(long, conflicts_with = "filters")]
    quick: bool,
    /// Every test that loads the probes, which takes hours [default: the tests of the probes]
    #[arg(long, conflicts_with_all = ["quick", "filters"])]
    all: bool,
    /// Only the tests whose names hold one of these
    #[arg(last = true)]
    filters: Vec<String>,
}

pub fn cache() -> PathBuf {
    shell::root().join("target/vm")
}

/// The binary that `TRACKER_BIN` names, or else a debug build.
pub fn tracker() -> Result<PathBuf> {
    if let Some(chosen) = env::var_os("TRACKER_BIN") {
        return Ok(chosen.into());
    }
    let mut cargo = shell::cargo();
    cargo.args(["build", "--locked", "--bin=tracker", shell::CARGO_JSON]);
    let built = shell::executables(&mut cargo)?.remove("tracker");
    built.context("cargo built no tracker")
}

pub fn run(options: &Options) -> Result<()> {
    tree::check_host()?;
    debian::install(&[machine::PROGRAMS, GUEST_PROGRAMS].concat())?;
    let mut failed = Vec::new();
    let chosen = options.kernel.as_ref().map(std::slice::from_ref);
    ensure!(
        chosen.is_some() || env::var_os("TRACKER_BIN").is_none(),
        "TRACKER_BIN is for one processor, so it needs --kernel"
    );
    for &series in chosen.unwrap_or(Series::value_variants()) {
        if series.architecture() == Architecture::Arm64 {
            debian::install(&[machine::ARM64_EMULATOR])?;
        }
        let binaries = build(series.architecture())?;
        let began = Instant::now();
        let kernel = Kernel::fetch(series)?;
        eprintln!("== Linux {}", kernel.release);
        match test(&kernel, &binaries, options) {
            Ok(passed) => eprintln!("{passed} tests passed in {:.0?}", began.elapsed()),
            Err(error) => failed.push(format!("on Linux {}, {error:#}", kernel.release)),
        }
    }
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    Ok(())
}

/// The test binary, and the two that it runs.
fn build(architecture: Architecture) -> Result<Vec<(&'static str, PathBuf)>> {
    let chosen = env::var_os("TRACKER_BIN");
    let mut cargo = architecture.cargo("build")?;
    cargo.args(["--workspace", "--bin=fixture", "--test=e2e"]);
    let built = shell::executables(cargo.args(chosen.is_none().then_some("--bin=tracker")))?;
    let find = |name| {
        let chosen = chosen.clone().filter(|_| name == "tracker");
        let path = chosen.map(PathBuf::from).or(built.get(name).cloned());
        Ok((
            name,
            path.with_context(|| format!("cargo built no {name}"))?,
        ))
    };
    ["e2e", "fixture", "tracker"]
        .map(find)
        .into_iter()
        .collect()
}

/// Returns how many tests passed.
fn test(kernel: &Kernel, binaries: &[(&str, PathBuf)], options: &Options) -> Result<usize> {
    let work = tempfile::tempdir_in(cache())?;
    let tree = Tree::for_processor(work.path().join("root"), kernel.architecture)?;
    add_system(&tree, kernel)?;
    for (name, binary) in binaries {
        tree.add_stripped(name, binary)?;
    }
    let filters = match options.quick {
        true => QUICK.join(","),
        false if options.filters.is_empty() && !options.all => OF_THE_PROBES.join(","),
        false => options.filters.join(","),
    };
    tree.write("/filters", &filters, 0o644)?;
    let disk = work.path().join("disk");
    machine::make_disk(&mut command("env"), &tree.root, &disk)?;

    // The kernel passes the settings that it does not know to `init`, as its environment.
    let mut boot_arguments = String::from("init=/init");
    boot_arguments.extend(
        options
            .preempt
            .iter()
            .map(|mode| format!(" preempt={mode}")),
    );
    boot_arguments.extend(options.lockdown.then_some(" lockdown=confidentiality"));
    boot_arguments.extend(options.long.then_some(" TRACKER_TEST_LONG=1"));
    let slowdown = env::var("TRACKER_TEST_SLOWDOWN");
    boot_arguments.extend(slowdown.map(|factor| format!(" TRACKER_TEST_SLOWDOWN={factor}")));
    let output = Machine {
        kernel,
        cpu: machine::plain_cpu(kernel.architecture),
        disk: &disk,
        boot_arguments: &boot_arguments,
        time_limit: match options.quick {
            true => QUICK_TIME_LIMIT,
            false => TIME_LIMIT,
        },
    }
    .run()?;
    let passed = output.iter().rev().find_map(|line| passed_count(line));
    let passed = passed.filter(|&count| count > 0).context("no test ran")?;
    ensure!(
        !options.quick || passed == QUICK.len(),
        "only {passed} of the {} quick tests exist",
        QUICK.len()
    );
    Ok(passed)
}

fn add_system(tree: &Tree, kernel: &Kernel) -> Result<()> {
    tree.add_system(GUEST_PROGRAMS, include_str!("tests.sh"))?;
    if kernel.architecture.is_ours() {
        tree.add_path(FAKETIME_LIBRARY)?;
        tree.add_libraries_of(Path::new(FAKETIME_LIBRARY))?;
    }
    kernel.copy_modules(&tree.path("/modules"))
}

fn passed_count(line: &str) -> Option<usize> {
    let summary = line.strip_prefix("test result: ok. ")?;
    summary.split_once(" passed")?.0.parse().ok()
}
