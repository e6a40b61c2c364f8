//! The two builds of the probes, and which of them this kernel takes.

use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// They have the same pinned maps and the same events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Object {
    Usual,
    /// It needs neither `bpf_loop` nor the newer atomic instructions, and takes longer to verify.
    ForOlderKernels,
}

impl Object {
    /// By trying the helper, since distributions bring such features to their older kernels.
    pub fn for_this_kernel() -> Self {
        match is_helper_supported(ProgramType::RawTracePoint, BpfHelper::BPF_FUNC_loop) {
            Ok(false) => Self::ForOlderKernels,
            // The load then fails for the same cause, and says more about it.
            Ok(true) | Err(_) => Self::Usual,
        }
    }

    pub fn bytes(self) -> &'static [u8] {
        match self {
            Self::Usual => aya::include_bytes_aligned!("../../../probes/probes.o"),
            Self::ForOlderKernels => aya::include_bytes_aligned!("../../../probes/older-kernels.o"),
        }
    }
}

/// Lifts the limit on locked memory, against which Linux 5.10 counts the maps when they are made.
/// Dropping it puts the limit back, since the command of `run` would inherit it.
pub struct LiftedMemoryLimit(Rlimit);

impl LiftedMemoryLimit {
    pub fn new() -> Self {
        let before = getrlimit(Resource::Memlock);
        let lift_to = |most| {
            let (current, maximum) = (most, most);
            setrlimit(Resource::Memlock, Rlimit { current, maximum })
        };
        // A newer kernel needs neither.
        let _ = lift_to(None).or_else(|_| lift_to(before.maximum));
        Self(before)
    }
}

impl Drop for LiftedMemoryLimit {
    fn drop(&mut self) {
        let _ = setrlimit(Resource::Memlock, self.0);
    }
}
