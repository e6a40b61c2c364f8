//! `cargo xtask check-assistants`: sessions of the real assistants, against a mock model, in a VM.
//! `codex.py` and `claude.py` have the cases of sessions' markers, and `own_jobs.py` those of `ASSISTANT`.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::debian::{self, Program};
use crate::install::Installer;
use crate::shell::{self, command};
use crate::vm;
use crate::vm::kernel::{Kernel, Series};
use crate::vm::machine::{self, Machine};
use crate::vm::tree::{self, Tree};

const GUEST_PROGRAMS: &[Program] = &[
    ("bash", "bash"),
    ("busybox", "busybox"),
    ("node", "nodejs"),
    ("ps", "procps"),
    ("tmux", "tmux"),
];
/// Debian's own, since the one on `PATH` may be a version manager's script.
const PYTHON: &str = "/usr/bin/python3";
const HOST_PROGRAMS: &[Program] = &[("npm", "npm"), (PYTHON, "python3")];
const SCRIPTS: &[(&str, &str)] = &[
    ("assistants.py", include_str!("assistants.py")),
    ("cases.py", include_str!("cases.py")),
    ("check.py", include_str!("check.py")),
    ("claude.py", include_str!("claude.py")),
    ("codex.py", include_str!("codex.py")),
    ("jobs.py", include_str!("jobs.py")),
    ("mcp_server.py", include_str!("mcp_server.py")),
    ("model.py", include_str!("model.py")),
    ("own_jobs.py", include_str!("own_jobs.py")),
    ("session.py", include_str!("session.py")),
];
/// Claude Code's runtime needs more than the first x86-64 instructions.
const CPU: &str = "max";
const TIME_LIMIT: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Copy, ValueEnum)]
enum Assistant {
    Codex,
    Claude,
    Gemini,
}

/// Each has a machine of its own, since either policy would do the other's work.
#[derive(Clone, Copy, ValueEnum)]
enum Policy {
    /// On the markers that Codex and Claude Code set
    Sessions,
    /// On the marker ASSISTANT
    OwnJobs,
}

impl Policy {
    fn name_and_config(self) -> (&'static str, &'static str) {
        match self {
            Self::Sessions => ("sessions", include_str!("sessions.toml")),
            Self::OwnJobs => ("own-jobs", include_str!("own-jobs.toml")),
        }
    }
}

struct Release {
    name: &'static str,
    package: &'static str,
    /// In `node_modules`. A native one is what the package's launcher picks for the platform.
    program: &'static str,
    /// Where the package's install script links the program, which it then knows itself by.
    linked_as: Option<&'static str>,
}

impl Assistant {
    fn release(self) -> Release {
        match self {
            Self::Codex => Release {
                name: "codex",
                package: "@openai/codex@0.177.3",
                program: "@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin/codex",
                linked_as: None,
            },
            Self::Claude => Release {
                name: "claude",
                package: "@anthropic-ai/claude-code@2.1.358",
                program: "@anthropic-ai/claude-code-linux-x64/claude",
                linked_as: Some("@anthropic-ai/claude-code/bin/claude.exe"),
            },
            Self::Gemini => Release {
                name: "gemini",
                package: "@google/gemini-cli@0.72.0",
                program: "@google/gemini-cli/bundle/gemini.js",
                linked_as: None,
            },
        }
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// Only this assistant [default: each in turn]
    assistant: Option<Assistant>,
    /// Only the cases with auto-reap on these jobs [default: each in turn]
    #[arg(long)]
    policy: Option<Policy>,
    #[arg(long, default_value = "6.1")]
    kernel: Series,
}

pub fn run(options: &Options) -> Result<()> {
    tree::check_host()?;
    debian::install(&[machine::PROGRAMS, GUEST_PROGRAMS, HOST_PROGRAMS].concat())?;
    let kernel = Kernel::fetch_native(options.kernel)?;
    let policies = chosen_or_all(&options.policy).iter();
    let policies = policies.map(|policy| policy.name_and_config());
    let work = tempfile::tempdir_in(vm::cache())?;
    let tree = Tree::new(work.path().join("root"))?;
    tree.add_system(GUEST_PROGRAMS, include_str!("task.sh"))?;
    kernel.copy_modules(&tree.path("/modules"))?;
    tree.add_stripped("tracker", &vm::tracker()?)?;
    tree.add_program("aider", Path::new("/bin/sh"))?;
    add_python(&tree)?;
    for (name, text) in [SCRIPTS, vm::SCRIPTS].concat() {
        tree.write(&format!("/check/{name}"), text, 0o644)?;
    }
    for (name, config) in policies.clone() {
        tree.write(&format!("/check/{name}.toml"), config, 0o644)?;
    }
    for assistant in chosen_or_all(&options.assistant) {
        add_assistant(&tree, &assistant.release())?;
    }
    let disk = work.path().join("disk");
    machine::make_disk(&mut command("env"), &tree.root, &disk)?;

    let mut failed = Vec::new();
    for (name, _) in policies {
        eprintln!("== Linux {}, policy {name}", kernel.release);
        let machine = Machine {
            kernel: &kernel,
            cpu: CPU,
            disk: &disk,
            boot_arguments: &format!("init=/init POLICY={name}"),
            time_limit: TIME_LIMIT,
        };
        if let Err(error) = machine.run() {
            failed.push(format!("with policy {name}, {error:#}"));
        }
    }
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    Ok(())
}

fn chosen_or_all<T: ValueEnum>(chosen: &Option<T>) -> &[T] {
    chosen
        .as_ref()
        .map_or(T::value_variants(), std::slice::from_ref)
}

fn add_python(tree: &Tree) -> Result<()> {
    tree.add_program("python3", Path::new(PYTHON))?;
    let script = "import sysconfig; print(sysconfig.get_path('stdlib'))";
    let library = shell::read(command(PYTHON).args(["-c", script]))?;
    tree.add_path(library.trim())
}

fn add_assistant(tree: &Tree, release: &Release) -> Result<()> {
    let installer = Installer {
        root: &vm::cache(),
        home: &env::var_os("HOME").unwrap_or_default(),
    };
    let modules = installer.npm(&[release.package])?.join("node_modules");
    let lib = tree.path("/usr/lib");
    fs::create_dir_all(&lib)?;
    shell::run(command("cp").arg("-al").arg(&modules).arg(&lib))?;
    if let Some(link) = release.linked_as {
        let mut ln = command("ln");
        ln.current_dir(lib.join("node_modules"));
        shell::run(ln.args(["-f", release.program, link]))?;
    }
    tree.add_libraries_of(&modules.join(release.program))?;
    let program = release.linked_as.unwrap_or(release.program);
    let program = Path::new("/usr/lib/node_modules").join(program);
    Ok(symlink(program, tree.path("/usr/bin").join(release.name))?)
}
