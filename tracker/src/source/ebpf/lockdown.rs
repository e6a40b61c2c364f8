//! Loads programs where lockdown forbids reading the kernel's memory.
//!
//! aya takes such a kernel for one older than 5.5, and turns our reads of user memory into calls of
//! a helper that lockdown forbids too. So here it makes only the maps.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use aya::maps::Map::{Array, HashMap, PerCpuArray, RingBuf};
use aya::{Btf, Ebpf};
use aya_obj::Object;
use aya_obj::btf::BtfKind;

use super::sys;

pub fn is_in_force() -> bool {
    !aya::features().bpf_probe_read_kernel()
}

/// The programs as they were compiled, linked to their maps.
pub struct Unaltered {
    object: Object,
    types: OwnedFd,
}

impl Unaltered {
    /// `with_maps` is what aya has made of the same bytes.
    pub fn new(bytes: &[u8], with_maps: &Ebpf) -> Result<Self> {
        let mut object = Object::parse(bytes)?;
        let features = aya::features().btf().context("the kernel takes no BTF")?;
        let types = object.fixup_and_sanitize_btf(features)?;
        let types = sys::load_types(&types.context("the probe object has no BTF")?.to_bytes())?;
        let definitions = std::mem::take(&mut object.maps);
        let maps = definitions.iter().filter_map(|(name, definition)| {
            let (Array(map) | HashMap(map) | PerCpuArray(map) | RingBuf(map)) =
                with_maps.map(name)?
            else {
                return None;
            };
            Some((name.as_str(), map.fd().as_fd().as_raw_fd(), definition))
        });
        let code_sections = object.functions.keys().map(|key| key.0).collect();
        object.relocate_maps(maps, &code_sections)?;
        object.relocate_calls(&code_sections)?;
        Ok(Self { object, types })
    }

    pub fn load(&self, name: &str, tracepoint: &str, kernels: &Btf) -> Result<OwnedFd> {
        let program = self.object.programs.get(name);
        let function = program.and_then(|it| self.object.functions.get(&it.function_key()));
        let (program, function) = program.zip(function).context("there is no such program")?;
        let hook = format!("btf_trace_{tracepoint}");
        let hook = kernels.id_by_type_name_kind(&hook, BtfKind::Typedef)?;
        Ok(sys::load_tracepoint(
            name,
            function,
            &program.license,
            self.types.as_fd(),
            hook,
        )?)
    }
}
