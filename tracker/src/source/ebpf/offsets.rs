//! Member offsets from the running kernel's BTF. Rust has no CO-RE relocations, so the loader
//! passes them to the probes as constants.

use anyhow::{Context, Result};

use super::btf::Btf;
use tracker_common::Offsets;

pub fn from_btf(bytes: &[u8]) -> Result<Offsets> {
    let btf = Btf::parse(bytes).context("cannot parse the kernel's BTF")?;
    look_up(|structure, member| btf.offset(btf.structure(structure)?, member))
}

fn look_up(find: impl Fn(&str, &str) -> Option<u32>) -> Result<Offsets> {
    let offset = |structure: &str, member: &str| {
        find(structure, member)
            .with_context(|| format!("the kernel's BTF has no {structure}.{member}"))
    };
    let task = |member| offset("task_struct", member);
    let signal = |member| offset("signal_struct", member);
    let mm = |member| offset("mm_struct", member);
    let io = |member| Some(find("task_struct", "ioac")? + find("task_io_accounting", member)?);
    Ok(Offsets {
        task_pid: task("pid")?,
        task_tgid: task("tgid")?,
        task_start_boottime: task("start_boottime")?,
        task_group_leader: task("group_leader")?,
        task_real_parent: task("real_parent")?,
        task_signal: task("signal")?,
        task_mm: task("mm")?,
        task_comm: task("comm")?,
        task_cgroups: task("cgroups")?,
        task_exit_code: task("exit_code")?,
        task_self_exec_id: task("self_exec_id")?,
        task_thread_pid: task("thread_pid")?,
        task_nsproxy: task("nsproxy")?,
        pid_level: offset("pid", "level")?,
        pid_numbers: offset("pid", "numbers")?,
        upid_ns: offset("upid", "ns")?,
        pid_namespace_inum: offset("pid_namespace", "ns")? + offset("ns_common", "inum")?,
        signal_live: signal("live")?,
        signal_flags: signal("flags")?,
        signal_group_exit_code: signal("group_exit_code")?,
        mm_env_start: mm("env_start")?,
        mm_env_end: mm("env_end")?,
        css_set_dfl_cgrp: offset("css_set", "dfl_cgrp")?,
        cgroup_kn: offset("cgroup", "kn")?,
        kernfs_node_id: offset("kernfs_node", "id")?,
        task_fs: task("fs")?,
        signal_leader: signal("leader")?,
        signal_tty: signal("tty")?,
        tty_name: offset("tty_struct", "name")?,
        mm_arg_start: mm("arg_start")?,
        mm_arg_end: mm("arg_end")?,
        fs_pwd_mnt: offset("fs_struct", "pwd")? + offset("path", "mnt")?,
        fs_pwd_dentry: offset("fs_struct", "pwd")? + offset("path", "dentry")?,
        dentry_parent: offset("dentry", "d_parent")?,
        dentry_name: offset("dentry", "d_name")? + offset("qstr", "name")?,
        mount_mnt: offset("mount", "mnt")?,
        mount_mnt_root: offset("mount", "mnt")? + offset("vfsmount", "mnt_root")?,
        mount_parent: offset("mount", "mnt_parent")?,
        mount_mountpoint: offset("mount", "mnt_mountpoint")?,
        task_runtime: task("se")? + offset("sched_entity", "sum_exec_runtime")?,
        task_read_bytes: io("read_bytes").unwrap_or(0),
        task_write_bytes: io("write_bytes").unwrap_or(0),
        signal_runtime: signal("sum_sched_runtime")?,
        signal_inblock: signal("inblock")?,
        signal_oublock: signal("oublock")?,
        signal_oom_mm: signal("oom_mm")?,
    })
}

#[cfg(test)]
mod tests {
    use btfparse::{Offset, TypeInformation, TypeVariant};

    use super::*;
    use crate::source::ebpf::support::BTF;

    struct Blob<'a>(&'a [u8]);

    impl btfparse::Readable for Blob<'_> {
        fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
            buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
            Ok(())
        }
    }

    #[test]
    fn they_agree_with_a_full_parser_and_a_cut_file_is_an_error() {
        let bytes = std::fs::read(BTF).expect("a kernel with BTF");
        let types = TypeInformation::new(&Blob(&bytes)).unwrap();
        let expected = look_up(|structure, member| {
            let named = |variant: &TypeVariant| matches!(variant, TypeVariant::Struct(found) if found.name().as_deref() == Some(structure));
            let (&id, _) = types.get().iter().find(|(_, variant)| named(variant))?;
            match types.offset_of(id, member).ok()?.1 {
                Offset::ByteOffset(bytes) => Some(bytes),
                Offset::BitOffsetAndSize(bits, _) => Some(bits / 8),
            }
        });
        let words = |offsets: Result<Offsets>| bytemuck::bytes_of(&offsets.unwrap()).to_vec();
        assert_eq!(words(from_btf(&bytes)), words(expected));
        for length in [0, 3, 24, 1000, bytes.len() / 2] {
            assert!(from_btf(&bytes[..length]).is_err(), "{length}");
        }
    }
}
