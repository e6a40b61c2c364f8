//! Member offsets from the running kernel's BTF. Rust has no CO-RE relocations, so the loader
//! passes them to the probes as constants.

use anyhow::{Context, Result, anyhow, bail};
use btfparse::{Error, ErrorKind, Offset, Readable, TypeInformation, TypeVariant};

use crate::common::Offsets;

struct Blob<'a>(&'a [u8]);

impl Readable for Blob<'_> {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        let bytes = self
            .0
            .get(offset as usize..)
            .and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(
            bytes.ok_or_else(|| Error::new(ErrorKind::EOF, "the BTF is cut short"))?,
        );
        Ok(())
    }
}

pub fn from_btf(btf: &[u8]) -> Result<Offsets> {
    let types = TypeInformation::new(&Blob(btf))
        .map_err(|error| anyhow!("cannot parse the BTF: {error:?}"))?;
    // By kind as well as name: a function or variable may be called `cgroup` too.
    let structure = |name: &str| {
        let named = |variant: &TypeVariant| matches!(variant, TypeVariant::Struct(found) if found.name().as_deref() == Some(name));
        let id = types
            .get()
            .iter()
            .find_map(|(&id, variant)| named(variant).then_some(id));
        id.with_context(|| format!("the kernel has no struct {name}"))
    };
    let offset = |structure: u32, member: &str| match types.offset_of(structure, member) {
        Ok((_, Offset::ByteOffset(bytes))) => Ok(bytes),
        Ok((_, Offset::BitOffsetAndSize(bits, 0))) => Ok(bits / 8),
        _ => bail!(
            "the kernel's struct {} has no {member}",
            types.name_of(structure).unwrap_or_default()
        ),
    };
    let (task, signal, mm) = (
        structure("task_struct")?,
        structure("signal_struct")?,
        structure("mm_struct")?,
    );
    Ok(Offsets {
        task_pid: offset(task, "pid")?,
        task_tgid: offset(task, "tgid")?,
        task_start_boottime: offset(task, "start_boottime")?,
        task_group_leader: offset(task, "group_leader")?,
        task_real_parent: offset(task, "real_parent")?,
        task_signal: offset(task, "signal")?,
        task_mm: offset(task, "mm")?,
        task_comm: offset(task, "comm")?,
        task_cgroups: offset(task, "cgroups")?,
        task_exit_code: offset(task, "exit_code")?,
        signal_live: offset(signal, "live")?,
        signal_flags: offset(signal, "flags")?,
        signal_group_exit_code: offset(signal, "group_exit_code")?,
        mm_env_start: offset(mm, "env_start")?,
        mm_env_end: offset(mm, "env_end")?,
        css_set_dfl_cgrp: offset(structure("css_set")?, "dfl_cgrp")?,
        cgroup_kn: offset(structure("cgroup")?, "kn")?,
        kernfs_node_id: offset(structure("kernfs_node")?, "id")?,
    })
}
