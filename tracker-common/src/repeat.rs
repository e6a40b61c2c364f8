//! A loop that the verifier accepts. With `bpf_loop` it checks one turn, and without it every turn.

/// Calls `step` with 0, 1, ... until it returns `false`, at most `turns` times. `turns` is never
/// more than `MOST`.
///
/// For the verifier's sake, `step` keeps what it changes in map memory, not in captured variables.
#[cfg(not(target_arch = "bpf"))]
pub fn repeat<const MOST: usize>(turns: u32, step: impl FnMut(usize) -> bool) {
    (0..turns as usize).all(step);
}

#[cfg(all(target_arch = "bpf", feature = "older-kernels"))]
#[inline(always)]
pub fn repeat<const MOST: usize>(turns: u32, mut step: impl FnMut(usize) -> bool) {
    for index in 0..MOST {
        // Or the compiler would merge the two bounds into one that the verifier cannot follow.
        if index >= core::hint::black_box(turns) as usize || !step(index) {
            break;
        }
    }
}

#[cfg(all(target_arch = "bpf", not(feature = "older-kernels")))]
#[inline(always)]
pub fn repeat<const MOST: usize>(turns: u32, step: impl FnMut(usize) -> bool) {
    bpf_loop(turns, step);
}

#[cfg(all(target_arch = "bpf", not(feature = "older-kernels")))]
#[allow(unsafe_code)]
#[inline(always)]
fn bpf_loop<F: FnMut(usize) -> bool>(turns: u32, mut step: F) {
    type Callback<F> = extern "C" fn(u64, *mut F) -> i64;
    const BPF_LOOP: usize = 181;

    extern "C" fn call<F: FnMut(usize) -> bool>(index: u64, step: *mut F) -> i64 {
        // SAFETY: `step` is the closure below, which outlives the helper call.
        i64::from(!unsafe { (*step)(index as usize) })
    }

    // SAFETY: BPF calls a helper by its number, and this is the signature of `bpf_loop`.
    let helper: extern "C" fn(u32, Callback<F>, *mut F, u64) -> i64 =
        unsafe { core::mem::transmute(BPF_LOOP) };
    helper(turns, call::<F>, &raw mut step, 0);
}
