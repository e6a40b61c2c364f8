//! The .deb, from `tracker/packaging/debian/`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::layout::{self, DOCS};
use super::{Contents, NAME, VERSION};
use crate::shell::{self, command};

const SOURCE: &str = "tracker/packaging/debian";

/// This adds Debian's own files to the tree, so it comes last.
pub fn build(contents: &Contents) -> Result<PathBuf> {
    let (tree, maintainer) = (contents.tree, &contents.options.maintainer);
    let version = format!("{VERSION}-{}", contents.options.revision);
    let architecture = contents.architecture.debian_name();
    let source = |name| Path::new(SOURCE).join(name);

    for name in ["conffiles", "postinst", "postrm", "prerm"] {
        layout::copy(source(name), &tree.join("DEBIAN"))?;
    }
    layout::copy(source("copyright"), &tree.join(DOCS))?;
    let overrides = std::fs::read_to_string(shell::root().join(source("lintian-overrides")))?;
    layout::put(
        &tree.join("usr/share/lintian/overrides").join(NAME),
        &overrides,
    )?;
    let (changelog, date) = (
        tree.join(DOCS).join("changelog.Debian"),
        contents.date("-R")?,
    );
    let entry = format!(
        "{NAME} ({version}) unstable; urgency=medium\n\n  * See CHANGELOG.md.\n\n -- {maintainer}  {date}\n"
    );
    layout::put(&changelog, &entry)?;
    layout::compress(&changelog)?;

    let mut control = command("dpkg-gencontrol");
    control.env("DEB_HOST_ARCH", architecture).args([
        format!("-c{SOURCE}/control"),
        format!("-l{}.gz", changelog.display()),
        format!("-P{}", tree.display()),
        format!("-f{}/../files", tree.display()),
        format!("-DMaintainer={maintainer}"),
    ]);
    shell::run(&mut control)?;
    let checksums = "find lib usr -type f -exec md5sum {} + | sort -k 2 >DEBIAN/md5sums";
    shell::run(command("sh").args(["-ec", checksums]).current_dir(tree))?;
    layout::make_readable(tree)?;

    let deb = (contents.output).join(format!("{NAME}_{version}_{architecture}.deb"));
    let mut pack = contents.command("dpkg-deb");
    pack.args(["--root-owner-group", "-Zxz", "-z2", "--build"]);
    shell::read(pack.arg(tree).arg(&deb))?;
    Ok(deb)
}
