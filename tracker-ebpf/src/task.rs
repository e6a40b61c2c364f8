//! Reads of kernel structures, at the offsets that the loader found in the running kernel's BTF.

use core::ops::Range;

use aya_ebpf::helpers::{bpf_probe_read_kernel_str_bytes, generated::bpf_probe_read_kernel};
use aya_ebpf::programs::BtfTracePointContext;
use tracker_common::{Offsets, ProcessId, Totals};

use crate::maps::settings;

const SIGNAL_GROUP_EXIT: u32 = 4;
const BLOCK_BYTES: u64 = 512;

#[inline(always)]
pub fn offsets() -> &'static Offsets {
    &settings().offsets
}

/// A pointer to a kernel structure whose type the verifier knows. It is never null: older kernels
/// take a page fault for such a load, and in a program that has subprograms they can panic on it.
#[derive(Clone, Copy)]
struct Kernel(*const u8);

impl Kernel {
    #[inline(always)]
    fn read<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the offset is a constant to the verifier, which checks it against the
        // structure's BTF.
        unsafe { self.0.add(offset as usize).cast::<T>().read_volatile() }
    }

    /// Only for a pointer that is always set.
    #[inline(always)]
    fn follow(self, offset: u32) -> Self {
        Self(self.read(offset))
    }

    /// What `read` finds behind a pointer, or zeros if that is null.
    #[inline(always)]
    fn behind<T: Default>(self, offset: u32, read: impl FnOnce(Self) -> T) -> T {
        let target = self.follow(offset);
        match target.0.is_null() {
            true => T::default(),
            false => read(target),
        }
    }
}

/// Eight bytes at an address whose type the verifier does not know, or 0 if the address is bad.
#[inline(always)]
pub fn peek(structure: u64, offset: u32) -> u64 {
    let (mut value, address) = (0u64, structure.wrapping_add(offset.into()));
    // SAFETY: the helper checks the address.
    unsafe { bpf_probe_read_kernel((&raw mut value).cast(), 8, address as _) };
    value
}

/// A `task_struct`: one thread.
#[derive(Clone, Copy)]
pub struct Task(Kernel);

impl Task {
    #[inline(always)]
    pub fn argument(context: &BtfTracePointContext, position: usize) -> Self {
        Self(Kernel(context.arg(position)))
    }

    #[inline(always)]
    pub fn tgid(self) -> u32 {
        self.0.read(offsets().task_tgid)
    }

    #[inline(always)]
    pub fn thread_id(self) -> u32 {
        self.0.read(offsets().task_pid)
    }

    #[inline(always)]
    pub fn is_leader(self) -> bool {
        self.thread_id() == self.tgid()
    }

    /// Goes up by one with each exec, and is copied by a fork.
    #[inline(always)]
    pub fn exec_id(self) -> u32 {
        self.0.read::<u64>(offsets().task_self_exec_id) as u32
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.0.follow(offsets().task_group_leader))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.0.follow(offsets().task_real_parent)).leader()
    }

    #[inline(always)]
    pub fn start(self) -> u64 {
        self.0.read(offsets().task_start_boottime)
    }

    /// Only a leader's start time is that of its process.
    #[inline(always)]
    pub fn id(self) -> ProcessId {
        ProcessId::new(self.tgid(), self.start())
    }

    #[inline(always)]
    pub fn comm(self) -> [u64; 2] {
        [
            self.0.read(offsets().task_comm),
            self.0.read(offsets().task_comm + 8),
        ]
    }

    #[inline(always)]
    pub fn cgroup(self) -> u64 {
        let cgroup = self
            .0
            .follow(offsets().task_cgroups)
            .follow(offsets().css_set_dfl_cgrp);
        cgroup
            .follow(offsets().cgroup_kn)
            .read(offsets().kernfs_node_id)
    }

    #[inline(always)]
    pub fn shares_memory_with(self, other: Self) -> bool {
        let memory = self.0.follow(offsets().task_mm).0;
        !memory.is_null() && memory == other.0.follow(offsets().task_mm).0
    }

    /// How deep its pid namespace is nested.
    #[inline(always)]
    pub fn pid_level(self) -> u32 {
        (self.0).behind(offsets().task_thread_pid, |pid| {
            pid.read(offsets().pid_level)
        })
    }

    /// The address of its `struct pid`.
    #[inline(always)]
    pub fn pid_address(self) -> u64 {
        self.0.read(offsets().task_thread_pid)
    }

    #[inline(always)]
    pub fn shares_namespaces_with(self, other: Self) -> bool {
        self.0.follow(offsets().task_nsproxy).0 == other.0.follow(offsets().task_nsproxy).0
    }

    /// The user addresses of the environment.
    #[inline(always)]
    pub fn environment(self) -> Range<u64> {
        self.0.behind(offsets().task_mm, |memory| {
            memory.read(offsets().mm_env_start)..memory.read(offsets().mm_env_end)
        })
    }

    /// The user addresses of the arguments.
    #[inline(always)]
    pub fn arguments(self) -> Range<u64> {
        self.0.behind(offsets().task_mm, |memory| {
            memory.read(offsets().mm_arg_start)..memory.read(offsets().mm_arg_end)
        })
    }

    /// The address of its `fs_struct`.
    #[inline(always)]
    pub fn file_system(self) -> u64 {
        self.0.read(offsets().task_fs)
    }

    /// The name of the terminal whose session it leads, or zeros.
    #[inline(always)]
    pub fn led_terminal(self) -> [u64; 2] {
        let signal = self.0.follow(offsets().task_signal);
        if signal.read::<u32>(offsets().signal_leader) == 0 {
            return [0; 2];
        }
        signal.behind(offsets().signal_tty, |terminal| {
            [
                terminal.read(offsets().tty_name),
                terminal.read(offsets().tty_name + 8),
            ]
        })
    }

    #[inline(always)]
    pub fn has_live_threads(self) -> bool {
        self.0
            .follow(offsets().task_signal)
            .read::<u32>(offsets().signal_live)
            != 0
    }

    /// What this thread has used, as of the last time that the scheduler looked.
    #[inline(always)]
    pub fn used(self) -> Totals {
        let io = |offset: u32| if offset == 0 { 0 } else { self.0.read(offset) };
        Totals {
            cpu_nanos: self.0.read(offsets().task_runtime),
            read_bytes: io(offsets().task_read_bytes),
            written_bytes: io(offsets().task_write_bytes),
            processes: 0,
        }
    }

    /// What those threads of its process have used that the kernel has released. `ioac` would not
    /// do here, since it takes in the children too.
    #[inline(always)]
    pub fn used_by_released_threads(self) -> Totals {
        let signal = self.0.follow(offsets().task_signal);
        Totals {
            cpu_nanos: signal.read(offsets().signal_runtime),
            read_bytes: signal.read::<u64>(offsets().signal_inblock) * BLOCK_BYTES,
            written_bytes: signal.read::<u64>(offsets().signal_oublock) * BLOCK_BYTES,
            processes: 0,
        }
    }

    #[inline(always)]
    pub fn is_oom_victim(self) -> bool {
        let signal = self.0.follow(offsets().task_signal);
        signal.read::<u64>(offsets().signal_oom_mm) != 0
    }

    /// What `wait` will report for this leader.
    #[inline(always)]
    pub fn exit_status(self) -> u32 {
        let signal = self.0.follow(offsets().task_signal);
        let group_status = signal.read(offsets().signal_group_exit_code);
        let own_status = self.0.read(offsets().task_exit_code);
        let as_group = signal.read::<u32>(offsets().signal_flags) & SIGNAL_GROUP_EXIT != 0;
        if as_group { group_status } else { own_status }
    }
}

/// The name that a tracepoint's argument points to.
#[inline(always)]
pub fn new_name(context: &BtfTracePointContext, position: usize) -> [u64; 2] {
    let mut name = [0; 2];
    let bytes = bytemuck::bytes_of_mut(&mut name);
    // SAFETY: the helper checks the address, and leaves the name empty if it is bad.
    let _ = unsafe { bpf_probe_read_kernel_str_bytes(context.arg(position), bytes) };
    name
}
