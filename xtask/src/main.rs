//! The project's chores: `cargo xtask --help`.

mod architecture;
mod assistants;
mod bench;
mod build_ebpf;
mod check_install;
mod cross;
mod debian;
mod fuzz;
#[path = "../../tests/src/install.rs"]
mod install;
#[cfg(test)]
mod layers;
mod leaks;
mod lint;
mod package;
mod release;
mod shell;
mod simulate;
mod soak;
mod test;
mod tools;
mod vm;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the probe object that the tracker crate embeds
    BuildEbpf(build_ebpf::Options),
    /// Set up what is missing, then run the unit and end-to-end tests
    Test(test::Options),
    /// Run the tests that load the probes under qemu, on Debian's kernels
    Vm(vm::Options),
    /// Check that the daemon's memory and descriptors stay flat over a million processes
    Soak(soak::Options),
    /// Run the core on a simulated host, from fresh seeds, and print the one that fails
    Simulate(simulate::Options),
    /// Fuzz a parser. Keep what it finds, in fuzz/artifacts, as a test in fuzz/seeds
    Fuzz(fuzz::Options),
    /// Check and lint the build for macOS, Windows and FreeBSD
    Cross(cross::Options),
    /// Lint the Python, JavaScript and shell files that git tracks, and the workflows
    Lint,
    /// Measure a release build beside its peers
    Bench(bench::Options),
    /// Build the .deb, .rpm, tarball and wheel, for x86-64 and arm64, in target/dist
    Package(package::Options),
    /// Print the licences of all that is linked into the binary
    Notices(package::notices::Options),
    /// Lint the packages, try the wheel, and take the .deb and .rpm through their lives in a VM
    CheckPackage(package::check::Options),
    /// Install the last commit from git and from its packages, and test each binary
    CheckInstall(check_install::Options),
    /// End sessions of the real Codex, Claude Code and Gemini CLI in a VM, and see what is stopped
    CheckAssistants(assistants::Options),
    /// Plant leaks among real services and logins in a VM, and see what is listed
    CheckLeaks(leaks::Options),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::BuildEbpf(options) => build_ebpf::run(&options),
        Task::Test(options) => test::run(options),
        Task::Vm(options) => vm::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Soak(options) => soak::run(&options),
        Task::Simulate(options) => simulate::run(&options),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Cross(options) => cross::run(&options),
        Task::Lint => lint::run(),
        Task::Package(options) => package::run(&options),
        Task::Notices(options) => package::notices::run(&options),
        Task::CheckPackage(options) => package::check::run(&options),
        Task::CheckInstall(options) => check_install::run(options),
        Task::CheckAssistants(options) => assistants::run(&options),
        Task::CheckLeaks(options) => leaks::run(&options),
    };
    if let Err(error) = result {
        eprintln!("xtask: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

#[test]
fn every_task_has_valid_options() {
    <Task as clap::CommandFactory>::command().debug_assert();
}
