//! Real processes with a chosen name, command line and appetite.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde::{Deserialize, Serialize};

use crate::{Judge, bin, fresh, read_pid, scratch};

/// Carries the pose to `fixture`, which leaves its whole command line to the test.
const VARIABLE: &str = "FIXTURE_POSE";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pose {
    pub argv: Vec<String>,
    pub comm: Option<Vec<u8>>,
    pub executable: PathBuf,
    /// Memory to touch, in MiB.
    pub memory: usize,
    /// Ask the kernel to swap that memory out.
    pub swaps: bool,
    /// Listen on a free TCP port of the loopback address.
    pub listens: bool,
    /// Started in order, each once the one before is in place.
    pub children: Vec<Pose>,
    /// Exit once the children are in place.
    pub exits: bool,
    /// Gets the pid, once this process and its children are in place.
    pub ready: PathBuf,
}

impl Pose {
    /// A command line, split at spaces.
    pub fn line(line: &str) -> Self {
        Self::argv(line.split(' '))
    }

    pub fn argv(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            executable: bin("fixture"),
            ready: scratch(format!("pose-{}", fresh())),
            ..Self::default()
        }
    }

    pub fn comm(self, comm: impl AsRef<[u8]>) -> Self {
        Self {
            comm: Some(comm.as_ref().into()),
            ..self
        }
    }

    /// Runs from this path in the scratch directory.
    pub fn executable(self, path: impl AsRef<Path>) -> Self {
        let executable = scratch(path);
        fs::create_dir_all(executable.parent().expect("a file")).expect("make a directory");
        fs::hard_link(&self.executable, &executable).expect("link the fixture");
        Self { executable, ..self }
    }

    pub fn memory(self, memory: usize) -> Self {
        Self { memory, ..self }
    }

    pub fn listening(self) -> Self {
        Self {
            listens: true,
            ..self
        }
    }

    pub fn exiting(self) -> Self {
        Self {
            exits: true,
            ..self
        }
    }

    pub fn child(mut self, child: &Self) -> Self {
        self.children.push(child.clone());
        self
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.executable);
        command.arg0(&self.argv[0]).args(&self.argv[1..]);
        command.env(
            VARIABLE,
            serde_json::to_string(self).expect("a pose is plain data"),
        );
        command
    }

    /// Starts the process under a judge, with `prepare` applied, and waits until it is in place.
    #[track_caller]
    pub fn start_with(&self, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Judge {
        let judge = Judge::spawn(prepare(&mut self.command()));
        self.pid();
        if self.exits {
            judge.wait();
        }
        judge
    }

    #[track_caller]
    pub fn start(&self) -> Judge {
        self.start_with(|command| command)
    }

    /// Waits until the process is in place.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        read_pid(&self.ready)
    }

    pub fn port_file(&self) -> PathBuf {
        self.ready.with_extension("port")
    }

    #[track_caller]
    pub fn port(&self) -> u32 {
        read_pid(self.port_file())
    }

    /// The pose that this process was started for.
    pub fn of_this_process() -> Option<Self> {
        let text = env::var_os(VARIABLE)?;
        Some(serde_json::from_slice(text.as_encoded_bytes()).expect("a valid pose"))
    }
}
