//! The licences of everything that is linked into the binary.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell;

const OWN: &str = "\
tracker is under the MIT licence or Apache-2.0, at your choice: see LICENSE-MIT and LICENSE-APACHE.
Its probes are under the MIT licence or GPL-2.0: see LICENSE-GPL2.

The binary holds Rust's standard library (MIT or Apache-2.0) and the crates below.
";
const ON_LINUX: &str = "\
It is also statically linked with SQLite (public domain) and the GNU C Library (LGPL-2.1 or later).
To link it with another C library, run `cargo xtask package` in its source.
";
const C_LIBRARY_LICENCE: &str = "/usr/share/common-licenses/LGPL-2.1";
const NOTICE_FILES: [&str; 4] = ["LICENSE", "LICENCE", "COPYING", "NOTICE"];

#[derive(clap::Args)]
pub struct Options {
    /// Rust's name for the system that the binary is built for
    #[arg(long)]
    target: String,
}

pub fn run(options: &Options) -> Result<()> {
    print!("{}", all(&options.target)?);
    Ok(())
}

pub fn all(target: &str) -> Result<String> {
    let mut tree = shell::cargo();
    tree.args(["tree", "--locked", "--package=tracker", "--prefix=none"]);
    tree.args(["--target", target]);
    let linked = shell::read(tree.arg("--edges=normal,no-proc-macro"))?;
    let mut metadata = shell::cargo();
    metadata.args(["metadata", "--locked", "--format-version=1"]);
    let metadata = shell::read(metadata.args(["--filter-platform", target]))?;
    let metadata: Value = serde_json::from_str(&metadata)?;

    let mut notices = String::from(OWN);
    // Many crates share a text.
    let mut holders = BTreeMap::<String, Vec<String>>::new();
    if target.contains("linux") {
        notices += ON_LINUX;
        let c_library = fs::read_to_string(C_LIBRARY_LICENCE).context(C_LIBRARY_LICENCE)?;
        holders.insert(c_library, vec!["the GNU C Library".into()]);
    }
    notices += "\n";
    for package in metadata["packages"].as_array().context("no packages")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let id = format!("{} v{}", field("name"), field("version"));
        if !linked.lines().any(|line| line == id) {
            continue;
        }
        notices += &format!("{id}: {}\n", field("license"));
        for text in texts_beside(field("manifest_path").as_ref())? {
            holders.entry(text).or_default().push(id.clone());
        }
    }
    for (text, holders) in holders {
        notices += &format!("\n==== {} ====\n\n{text}\n", holders.join(", "));
    }
    Ok(notices)
}

fn texts_beside(manifest: &Path) -> Result<Vec<String>> {
    let files = fs::read_dir(manifest.parent().context("a manifest has a directory")?)?;
    let notices = files.flatten().filter(|file| {
        let name = file.file_name().to_string_lossy().to_uppercase();
        NOTICE_FILES.iter().any(|start| name.starts_with(start))
    });
    let texts = notices.filter_map(|file| fs::read_to_string(file.path()).ok());
    Ok(texts.map(|text| text.trim().to_owned()).collect())
}
