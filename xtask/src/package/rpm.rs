//! The .rpm, from `tracker/packaging/rpm/`.

use std::path::PathBuf;

use anyhow::Result;

use super::{Contents, NAME, VERSION};
use crate::shell;

pub fn build(contents: &Contents) -> Result<PathBuf> {
    let (machine, revision) = (contents.architecture.machine(), contents.options.revision);
    let name = format!("{NAME}-{VERSION}-{revision}.{machine}.rpm");
    let work = tempfile::tempdir_in(contents.output)?;
    let mut rpmbuild = contents.command("rpmbuild");
    rpmbuild.args(["-bb", "--quiet", "--nodeps", "--target", machine]);
    for definition in [
        format!("tree {}", contents.tree.display()),
        format!("tracker_version {VERSION}"),
        format!("revision {revision}"),
        format!("maintainer {}", contents.options.maintainer),
        format!("date {}", contents.date("+%a %b %d %Y")?),
        format!("_topdir {}", work.path().display()),
        format!("_dbpath {}/database", work.path().display()),
        format!("_rpmdir {}", contents.output.display()),
        format!("_rpmfilename {name}"),
        "_buildhost tracker.invalid".into(),
        "use_source_date_epoch_as_buildtime 1".into(),
        "clamp_mtime_to_source_date_epoch 1".into(),
    ] {
        rpmbuild.args(["--define", &definition]);
    }
    shell::read(rpmbuild.arg(format!("tracker/packaging/rpm/{NAME}.spec")))?;
    Ok(contents.output.join(name))
}
