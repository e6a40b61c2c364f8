//! Private cgroups.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{procfs, scratch};

/// A cgroup v2 below the test's own. The supervisor removes it.
pub struct Cgroup {
    /// The path as `/proc/PID/cgroup` and the tracker give it.
    pub path: String,
    /// Its directory in the mounted hierarchy.
    pub dir: PathBuf,
}

impl Cgroup {
    /// Makes the cgroup `name`, which may hold slashes.
    pub fn new(name: &str) -> Self {
        let parent = Self::of_test(&scratch("")).expect("the test declares Need::Cgroups");
        let cgroup = parent.child(name);
        fs::create_dir_all(&cgroup.dir).expect("make a cgroup");
        cgroup
    }

    /// One whose processes together get this much memory, and no swap.
    pub fn limiting_memory(bytes: u64) -> Self {
        let (parent, files) = memory_parent().expect("the test declares Need::MemoryCgroups");
        let cgroup = parent.for_memory(&scratch("")).expect("a named directory");
        fs::create_dir(&cgroup.dir).expect("make a cgroup");
        fs::write(cgroup.dir.join(files[0]), bytes.to_string()).expect("set the limit");
        // A kernel without swap lacks it.
        let _ = fs::write(cgroup.dir.join(files[1]), "0");
        cgroup
    }

    fn for_memory(&self, scratch: &Path) -> Option<Self> {
        Some(self.child(&format!("{}-memory", scratch.file_name()?.to_str()?)))
    }

    /// Moves a process of the test here.
    pub fn add(&self, pid: u32) {
        fs::write(self.dir.join("cgroup.procs"), pid.to_string()).expect("move into a cgroup");
    }

    /// A shell command that moves the shell here.
    pub fn enter_command(&self) -> String {
        format!("echo 0 > '{}/cgroup.procs'", self.dir.display())
    }

    /// Removes the cgroups of the test that had this scratch directory.
    pub fn remove_all(scratch: &Path) {
        if let Some(root) = Self::of_test(scratch) {
            remove_tree(&root.dir);
        }
        if let Some(limited) = memory_parent().and_then(|(parent, _)| parent.for_memory(scratch)) {
            remove_tree(&limited.dir);
        }
    }

    fn of_test(scratch: &Path) -> Option<Self> {
        Some(Self::current()?.child(scratch.file_name()?.to_str()?))
    }

    fn current() -> Option<Self> {
        let (mount, _) = procfs::mounts()
            .into_iter()
            .find(|(_, kind)| kind == "cgroup2")?;
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let path = memberships
            .lines()
            .find_map(|line| line.strip_prefix("0::/"))?;
        Some(Self {
            path: format!("/{path}"),
            dir: mount.join(path),
        })
    }

    fn child(&self, name: &str) -> Self {
        Self {
            path: format!("{}/{name}", self.path.trim_end_matches('/')),
            dir: self.dir.join(name),
        }
    }
}

/// The nearest cgroup whose children have the memory controller, and its files for the limit and
/// for swap.
pub(crate) fn memory_parent() -> Option<(Cgroup, [&'static str; 2])> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let mut lines = memberships.lines();
    if let Some((_, path)) = lines.find_map(|line| line.split_once(":memory:")) {
        let dir = PathBuf::from(format!("/sys/fs/cgroup/memory{path}"));
        let cgroup = Cgroup {
            path: path.into(),
            dir,
        };
        return Some((cgroup, ["memory.limit_in_bytes", "memory.swappiness"]));
    }
    let own = Cgroup::current()?;
    let mut above = own.dir.ancestors().zip(Path::new(&own.path).ancestors());
    let (dir, path) = above.find(|(dir, _)| {
        fs::read_to_string(dir.join("cgroup.subtree_control")).is_ok_and(|it| it.contains("memory"))
    })?;
    let (path, dir) = (path.to_str()?.into(), dir.into());
    Some((Cgroup { path, dir }, ["memory.max", "memory.swap.max"]))
}

pub(crate) fn is_writable() -> bool {
    Cgroup::current()
        .is_some_and(|own| rustix::fs::access(own.dir, rustix::fs::Access::WRITE_OK).is_ok())
}

fn remove_tree(dir: &Path) {
    let Ok(entries) = fs::read_dir(dir) else {
        return;
    };
    for entry in entries.flatten().filter(|entry| entry.path().is_dir()) {
        remove_tree(&entry.path());
    }
    if let Err(error) = fs::remove_dir(dir) {
        eprintln!("cannot remove {}: {error}", dir.display());
    }
}
