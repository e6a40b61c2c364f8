//! Writes that other CPUs see in order. Linux has BPF instructions for them from 5.12 on, and on
//! arm64 from 5.18.

#[cfg(not(feature = "older-kernels"))]
pub use by_instruction::*;
#[cfg(feature = "older-kernels")]
pub use by_lock::*;

#[cfg(not(feature = "older-kernels"))]
mod by_instruction {
    use core::intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg, atomic_xchg};

    /// A key comes before all that follows, and a 0 after all that went before.
    #[inline(always)]
    pub fn publish(word: &mut u32, key: u32) {
        // SAFETY: it is an aligned word of a map.
        unsafe { atomic_xchg::<u32, { SeqCst }>(word, key) };
    }

    /// Writes the key into a word of this CPU's own, unless that holds one. Returns whether it did.
    #[inline(always)]
    pub fn claim(word: &mut u32, key: u32) -> bool {
        // SAFETY: as in `publish`.
        unsafe { atomic_cxchg::<u32, { SeqCst }, { SeqCst }>(word, 0, key) }.1
    }
}

#[cfg(feature = "older-kernels")]
mod by_lock {
    use aya_ebpf::macros::map;
    use aya_ebpf::maps::HashMap;

    /// It stays empty. A delete takes and releases the lock of its one bucket.
    #[map]
    static LOCK: HashMap<u32, u8> = HashMap::with_max_entries(1, 0);

    /// Of two CPUs that come here, the second sees all that the first did before.
    #[inline(always)]
    fn pass_the_lock() {
        let _ = LOCK.remove(0);
    }

    #[inline(always)]
    pub fn publish(word: &mut u32, key: u32) {
        if key == 0 {
            pass_the_lock();
        }
        // SAFETY: it comes from a reference.
        unsafe { core::ptr::write_volatile(word, key) };
        if key != 0 {
            pass_the_lock();
        }
    }

    /// These kernels never preempt a probe.
    #[inline(always)]
    pub fn claim(word: &mut u32, key: u32) -> bool {
        let is_free = *word == 0;
        if is_free {
            *word = key;
        }
        is_free
    }
}
