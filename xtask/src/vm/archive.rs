//! Debian's packages of any suite and architecture, from the mirror that apt is configured for.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::architecture::Architecture;
use crate::debian;
use crate::shell::{self, command};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// A set of package lists. The default is this machine's own.
#[derive(Default)]
pub struct Archive {
    options: Vec<String>,
    _state: Option<TempDir>,
}

impl Archive {
    /// Fetches the lists into a directory of their own, so the machine's stay as they are.
    pub fn of(suite: &str, architecture: Architecture) -> Result<Self> {
        let mirror = mirror().or_else(|_| debian::update().and_then(|()| mirror()))?;
        let directory = tempfile::tempdir_in(super::cache())?;
        let source = format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n");
        fs::write(directory.path().join("sources.list"), source)?;
        fs::create_dir_all(directory.path().join("lists/partial"))?;
        let (state, architecture) = (directory.path().display(), architecture.debian_name());
        let archive = Self {
            options: vec![
                format!("-oDir::Etc::SourceList={state}/sources.list"),
                format!("-oDir::Etc::SourceParts={state}/none"),
                format!("-oDir::State::Lists={state}/lists"),
                "-oDir::State::status=/dev/null".into(),
                format!("-oDir::Cache={state}"),
                format!("-oAPT::Architecture={architecture}"),
                format!("-oAPT::Architectures={architecture}"),
                "-oAcquire::Languages=none".into(),
            ],
            _state: Some(directory),
        };
        shell::run(archive.apt_get().args(["--error-on=any", "update"]))?;
        Ok(archive)
    }

    fn apt_get(&self) -> Command {
        let mut apt = command("apt-get");
        apt.args(["-qq", "-oAPT::Sandbox::User=root"]);
        apt.args(&self.options);
        apt
    }

    /// Of the packages whose names match, the one with the highest numbers in its name.
    pub fn newest(&self, pattern: &str) -> Result<String> {
        let mut search = command("apt-cache");
        search.args(&self.options);
        let found = shell::read(search.args(["search", "--names-only", pattern]))?;
        let packages = found.lines().filter_map(|line| line.split(' ').next());
        let newest = packages.max_by_key(|package| numbers_in(package));
        let missing = || format!("apt knows no {pattern}: it needs Debian 12's sources");
        Ok(newest.with_context(missing)?.into())
    }

    /// The packages, and all that they depend on.
    pub fn with_dependencies(&self, packages: &[&str]) -> Result<Vec<String>> {
        let mut apt = self.apt_get();
        apt.args(["install", "--simulate", "--no-install-recommends"]);
        let plan = shell::read(apt.args(packages))?;
        let name = |line: &str| Some(line.strip_prefix("Inst ")?.split(' ').next()?.into());
        Ok(plan.lines().filter_map(name).collect())
    }

    /// Unpacks the packages into a new directory, which is there only once it is whole.
    pub fn unpack(&self, packages: &[String], into: &Path) -> Result<()> {
        let debs = tempfile::tempdir_in(super::cache())?;
        let mut apt = self.apt_get();
        shell::run(apt.arg("download").args(packages).current_dir(&debs))?;
        let partial = tempfile::tempdir_in(super::cache())?;
        for deb in fs::read_dir(&debs)? {
            let mut dpkg = command("dpkg-deb");
            shell::run(dpkg.arg("-x").arg(deb?.path()).arg(partial.path()))?;
        }
        Ok(fs::rename(partial.keep(), into)?)
    }
}

pub fn mirror() -> Result<String> {
    let mut apt = command("apt-get");
    apt.args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]);
    let mirrors = shell::read(&mut apt)?;
    let first = mirrors.lines().next().context("apt has no Debian mirror")?;
    Ok(first.into())
}

fn numbers_in(text: &str) -> Vec<u32> {
    let runs = text.split(|c: char| !c.is_ascii_digit());
    runs.filter_map(|digits| digits.parse().ok()).collect()
}
