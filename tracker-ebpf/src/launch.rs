//! Reports what an exec runs, and in which directory. A shell is often gone before anybody could
//! read that from the process table. No membership depends on it, so it has no standby.

use core::hint::black_box;

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel_str, bpf_probe_read_user};
use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::BtfTracePointContext;
use tracker_common::{LaunchEvent, kind, repeat};

use crate::maps::{has_spare_room, put, settings, stored_entry};
use crate::task::{Task, offsets, peek};

/// The names and mounts of one path.
const MAX_STEPS: usize = 64;
/// A file's name, with its NUL.
const NAME_BYTES: u32 = 256;

/// The kernel never runs one program twice at once on a CPU.
#[map]
static LAUNCH: PerCpuArray<Walk> = PerCpuArray::with_max_entries(1, 0);

/// Kernel addresses, on the way from a directory up to the root of its mount namespace.
#[repr(C)]
struct Walk {
    dentry: u64,
    mount: u64,
    mount_root: u64,
    event: LaunchEvent,
}

#[btf_tracepoint(function = "sched_process_exec")]
fn on_launch(context: BtfTracePointContext) -> u32 {
    report(Task::argument(&context, 0));
    0
}

#[inline(always)]
fn report(task: Task) -> Option<()> {
    let is_followed = settings().only_descendants == 0 || stored_entry(task).is_some();
    (is_followed && has_spare_room()).then_some(())?;
    // SAFETY: no other run uses this CPU's value.
    let walk = unsafe { &mut *LAUNCH.get_ptr_mut(0)? };
    let event = &mut walk.event;
    (event.kind, event.id, event.uid) = (kind::LAUNCH, task.id(), crate::real_uid());
    (event.time, event.terminal) = (crate::now(), task.led_terminal());
    (event.directory_bytes, event.has_directory) = (0, 0);

    let file_system = task.file_system();
    let mount = peek(file_system, offsets().fs_pwd_mnt).wrapping_sub(offsets().mount_mnt.into());
    walk.enter(mount, peek(file_system, offsets().fs_pwd_dentry));
    repeat::<MAX_STEPS>(MAX_STEPS as u32, |_| walk.step());

    let (event, arguments) = (&mut walk.event, task.arguments());
    event.directory_bytes *= event.has_directory;
    event.command_bytes = arguments.end.wrapping_sub(arguments.start) as u32;
    let at = usize::from(event.directory_bytes) % LaunchEvent::DIRECTORY_BYTES;
    // Linux 6.1 loses a bound that is checked on a copy, so the length itself is bounded, last.
    let len = black_box(event.command_bytes as usize).min(LaunchEvent::COMMAND_BYTES);
    let command = event.text[at..].as_mut_ptr().cast();
    // SAFETY: `len` fits behind any directory, and the helper checks the user address.
    if unsafe { bpf_probe_read_user(command, len as u32, arguments.start as _) } != 0 {
        return None;
    }
    let len = black_box(LaunchEvent::HEADER_BYTES + at + len).min(size_of::<LaunchEvent>());
    let record = bytemuck::bytes_of(event).get(..len)?;
    put(record)
}

impl Walk {
    #[inline(always)]
    fn enter(&mut self, mount: u64, dentry: u64) {
        (self.mount, self.dentry) = (mount, dentry);
        self.mount_root = peek(mount, offsets().mount_mnt_root);
    }

    /// Goes up by one name or one mount. Returns whether there is more to do.
    #[inline(always)]
    fn step(&mut self) -> bool {
        if self.dentry == self.mount_root {
            let above = peek(self.mount, offsets().mount_parent);
            if above == self.mount {
                self.event.has_directory = 1;
                return false;
            }
            self.enter(above, peek(self.mount, offsets().mount_mountpoint));
            return true;
        }
        let at = usize::from(self.event.directory_bytes) % LaunchEvent::DIRECTORY_BYTES;
        let (into, name) = (
            self.event.text[at..].as_mut_ptr().cast(),
            peek(self.dentry, offsets().dentry_name),
        );
        // SAFETY: a name fits behind any directory, and the helper checks the address.
        let len = unsafe { bpf_probe_read_kernel_str(into, NAME_BYTES, name as _) };
        let (end, parent) = (at as i64 + len, peek(self.dentry, offsets().dentry_parent));
        self.event.directory_bytes = end as u16;
        let goes_on = len > 0 && end < LaunchEvent::DIRECTORY_BYTES as i64 && parent != self.dentry;
        self.dentry = parent;
        goes_on
    }
}
