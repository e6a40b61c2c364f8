//! Constants that the loader writes into the probes.

use bytemuck::{Pod, Zeroable};

/// Where the running kernel keeps the members that the probes read, named `struct_member`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Offsets {
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_start_boottime: u32,
    pub task_group_leader: u32,
    pub task_real_parent: u32,
    pub task_signal: u32,
    pub task_mm: u32,
    pub task_comm: u32,
    pub task_cgroups: u32,
    pub task_exit_code: u32,
    pub task_self_exec_id: u32,
    pub task_thread_pid: u32,
    pub task_nsproxy: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_ns: u32,
    pub pid_namespace_inum: u32,
    pub signal_live: u32,
    pub signal_flags: u32,
    pub signal_group_exit_code: u32,
    pub mm_env_start: u32,
    pub mm_env_end: u32,
    pub css_set_dfl_cgrp: u32,
    pub cgroup_kn: u32,
    pub kernfs_node_id: u32,
    pub task_fs: u32,
    pub signal_leader: u32,
    pub signal_tty: u32,
    pub tty_name: u32,
    pub mm_arg_start: u32,
    pub mm_arg_end: u32,
    pub fs_pwd_mnt: u32,
    pub fs_pwd_dentry: u32,
    pub dentry_parent: u32,
    pub dentry_name: u32,
    pub mount_mnt: u32,
    pub mount_mnt_root: u32,
    pub mount_parent: u32,
    pub mount_mountpoint: u32,
    pub task_runtime: u32,
    /// Both are 0 in a kernel that does not count I/O.
    pub task_read_bytes: u32,
    pub task_write_bytes: u32,
    pub signal_runtime: u32,
    pub signal_inblock: u32,
    pub signal_oublock: u32,
    pub signal_oom_mm: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Settings {
    pub offsets: Offsets,
    /// How many entries of `MARKS` and `OWNERS` together one user may hold.
    pub records_per_user: u32,
    /// That of `PROCESSES`.
    pub process_capacity: u32,
    /// 1 to follow only the processes in the map and their descendants, as `tracker run` does.
    pub only_descendants: u32,
    /// 1 if each lineage hook has [`COPIES`](super::COPIES) programs instead of one.
    pub has_standbys: u32,
}
