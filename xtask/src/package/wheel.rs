//! The Python wheel. It holds no Python: pip puts the binary on the environment's `PATH`.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::layout::{self, BINARY, DOCS, MANUAL_PAGES};
use super::{Contents, NAME, VERSION};
use crate::shell;

const PACKAGER: &[&str] = &["wheel==0.48.0"];
/// A static binary asks nothing of the C library. These are the oldest that both processors have.
const PLATFORMS: [&str; 3] = ["manylinux2014", "manylinux_2_17", "musllinux_1_1"];
const LICENCES: [&str; 4] = ["LICENSE-APACHE", "LICENSE-GPL2", "LICENSE-MIT", "NOTICES"];

pub fn build(contents: &Contents) -> Result<PathBuf> {
    let (tree, work) = (contents.tree, tempfile::tempdir_in(contents.output)?);
    let name = format!("{}-{VERSION}", NAME.replace('-', "_"));
    let [data, info] = ["data", "dist-info"].map(|kind| work.path().join(format!("{name}.{kind}")));
    layout::copy(tree.join(BINARY), &data.join("scripts"))?;
    layout::copy(tree.join(MANUAL_PAGES), &data.join("data/share/man"))?;

    let mut metadata = format!("Metadata-Version: 2.4\nName: {NAME}\nVersion: {VERSION}\n");
    metadata += &format!("Maintainer-email: {}\n", contents.options.maintainer);
    for licence in LICENCES {
        layout::copy(tree.join(DOCS).join(licence), &info.join("licenses"))?;
        metadata += &format!("License-File: {licence}\n");
    }
    metadata += &fs::read_to_string(shell::root().join("tracker/packaging/wheel/METADATA"))?;
    layout::put(&info.join("METADATA"), &metadata)?;

    let platforms = PLATFORMS.map(|start| format!("{start}_{}", contents.architecture.machine()));
    let tags = platforms.iter().map(|it| format!("Tag: py3-none-{it}\n"));
    let format = "Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\n";
    layout::put(
        &info.join("WHEEL"),
        &(format.to_owned() + &String::from_iter(tags)),
    )?;
    layout::make_readable(work.path())?;

    let packager = crate::tools::with_installer(|installer| installer.pypi(PACKAGER))?;
    let mut pack = contents.command(packager.join("bin/python"));
    pack.args(["-m", "wheel", "pack", "--dest-dir"]);
    shell::read(pack.arg(contents.output).arg(work.path()))?;
    let file = format!("{name}-py3-none-{}.whl", platforms.join("."));
    Ok(contents.output.join(file))
}
