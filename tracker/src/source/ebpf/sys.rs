//! The `bpf` calls that aya does not offer: batched reads, the count of skipped runs, and the like.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use aya::maps::MapData;
use aya_obj::Function;
use bytemuck::Pod;

const LOOKUP: u32 = 1;
const UPDATE: u32 = 2;
const DELETE: u32 = 3;
const LOAD_PROGRAM: u32 = 5;
const PIN: u32 = 6;
const OPEN_PIN: u32 = 7;
const RUN: u32 = 10;
const GET_INFO: u32 = 15;
const ATTACH: u32 = 17;
const LOAD_TYPES: u32 = 18;
const LOOKUP_BATCH: u32 = 24;
const ALWAYS: u64 = 0;
const IF_ABSENT: u64 = 1;
const BATCH: usize = 256;
/// `recursion_misses` is the 27th word of `bpf_prog_info`.
const INFO_WORDS: usize = 27;

/// # Safety
/// `attributes` is the `bpf_attr` of `command`, and its pointers are valid for that command.
unsafe fn bpf(command: u32, attributes: &mut [u64]) -> io::Result<RawFd> {
    // SAFETY: the caller's promise.
    let status = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command,
            attributes.as_mut_ptr(),
            size_of_val(attributes),
        )
    };
    if status < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(status as RawFd)
    }
}

/// # Safety
/// As for [`bpf`], and the command returns a descriptor.
unsafe fn open(command: u32, attributes: &mut [u64]) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise. Nothing else owns a new descriptor.
    unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// Two 32-bit members of `bpf_attr`. The probe object is little-endian, and so is its host.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

/// aya reopens a pinned program by its id, which would take `CAP_SYS_ADMIN`.
pub fn open_pin(path: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: the path ends in NUL.
    unsafe { open(OPEN_PIN, &mut [path.as_ptr() as u64]) }
}

/// Pins a program or a link.
pub fn pin(object: BorrowedFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: the path ends in NUL.
    unsafe { bpf(PIN, &mut [path.as_ptr() as u64, object.as_raw_fd() as u64]) }.map(drop)
}

pub fn load_types(btf: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the kernel reads that many bytes.
    unsafe { open(LOAD_TYPES, &mut [btf.as_ptr() as u64, 0, btf.len() as u64]) }
}

/// `hook` is the id of the tracepoint's type in the kernel's BTF.
pub fn load_tracepoint(
    name: &str,
    function: &Function,
    licence: &CStr,
    types: BorrowedFd,
    hook: u32,
) -> io::Result<OwnedFd> {
    const TRACING: u32 = 26;
    const RAW_TRACEPOINT: u32 = 23;
    let (code, functions) = (&function.instructions, function.func_info.func_info_bytes());
    let mut short_name = [0_u64; 2];
    let letters = bytemuck::bytes_of_mut(&mut short_name).iter_mut().take(15);
    letters.zip(name.bytes()).for_each(|(to, from)| *to = from);
    let mut attributes = [
        pair(TRACING, code.len() as u32),
        code.as_ptr() as u64,
        licence.as_ptr() as u64,
        0,
        0,
        0,
        short_name[0],
        short_name[1],
        pair(0, RAW_TRACEPOINT),
        pair(types.as_raw_fd() as u32, function.func_info_rec_size as u32),
        functions.as_ptr() as u64,
        function.func_info.len() as u64,
        0,
        pair(0, hook),
    ];
    // SAFETY: the kernel only reads, as far as the counts and the licence's NUL say.
    unsafe { open(LOAD_PROGRAM, &mut attributes) }
}

/// To the tracepoint that it was loaded for. It stays attached for as long as the link exists.
pub fn attach(program: BorrowedFd) -> io::Result<OwnedFd> {
    // SAFETY: the one pointer is null.
    unsafe { open(ATTACH, &mut [0, program.as_raw_fd() as u64]) }
}

pub fn program_id(program: BorrowedFd) -> io::Result<u32> {
    Ok((info(program)?[0] >> 32) as u32)
}

/// How often the kernel skipped the program because it was already running on that CPU. Linux 5.10
/// skips none, and leaves this 0.
pub fn skipped_runs(program: BorrowedFd) -> io::Result<u64> {
    Ok(info(program)?[INFO_WORDS - 1])
}

fn info(program: BorrowedFd) -> io::Result<[u64; INFO_WORDS]> {
    let mut info = [0_u64; INFO_WORDS];
    let mut attributes = [
        pair(program.as_raw_fd() as u32, size_of_val(&info) as u32),
        info.as_mut_ptr() as u64,
    ];
    // SAFETY: the kernel writes at most the given length, and the pointers in `info` are null.
    unsafe { bpf(GET_INFO, &mut attributes) }?;
    Ok(info)
}

/// Runs a program that takes no arguments but perhaps a packet, and returns its result.
pub fn run(program: BorrowedFd, packet: Option<&[u8]>) -> io::Result<u32> {
    let (length, address) = packet.map_or((0, 0), |it| (it.len() as u64, it.as_ptr() as u64));
    let mut attributes = [pair(program.as_raw_fd() as u32, 0), length, address, 0, 0];
    // SAFETY: the kernel only reads the packet, and writes its results into `attributes`.
    unsafe { bpf(RUN, &mut attributes) }?;
    Ok((attributes[0] >> 32) as u32)
}

/// Whether the key was there.
fn found(outcome: io::Result<RawFd>) -> io::Result<bool> {
    match outcome {
        Ok(_) => Ok(true),
        Err(error) if error.raw_os_error() == Some(libc::ENOENT) => Ok(false),
        Err(error) => Err(error),
    }
}

/// A hash or array map.
pub struct Map<K, V> {
    data: MapData,
    pub capacity: u32,
    types: PhantomData<(K, V)>,
}

impl<K: Pod, V: Pod> Map<K, V> {
    /// Checks the sizes, on which the safety of every other method rests.
    pub fn new(data: MapData) -> anyhow::Result<Self> {
        let info = data.info()?;
        anyhow::ensure!(
            (info.key_size() as usize, info.value_size() as usize)
                == (size_of::<K>(), size_of::<V>()),
            "the map {} has another layout",
            info.name_as_str().unwrap_or_default()
        );
        Ok(Self {
            data,
            capacity: info.max_entries(),
            types: PhantomData,
        })
    }

    pub fn pin(&self, path: &Path) -> anyhow::Result<()> {
        Ok(self.data.pin(path)?)
    }

    fn fd(&self) -> u32 {
        self.data.fd().as_fd().as_raw_fd() as u32
    }

    pub fn get(&self, key: &K) -> io::Result<Option<V>> {
        let mut value = V::zeroed();
        let mut attributes = [
            self.fd().into(),
            &raw const *key as u64,
            &raw mut value as u64,
        ];
        // SAFETY: key and value have the map's sizes, and any bytes are a valid value.
        Ok(found(unsafe { bpf(LOOKUP, &mut attributes) })?.then_some(value))
    }

    /// Returns whether the key was new. No value is ever replaced: see [`Editor`](super::editor::Editor).
    pub fn add(&self, key: &K, value: &V) -> io::Result<bool> {
        match self.update(key, value, IF_ABSENT) {
            Err(error) if error.raw_os_error() == Some(libc::EEXIST) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    fn update(&self, key: &K, value: &V, condition: u64) -> io::Result<()> {
        let mut attributes = [
            self.fd().into(),
            &raw const *key as u64,
            &raw const *value as u64,
            condition,
        ];
        // SAFETY: key and value have the map's sizes.
        unsafe { bpf(UPDATE, &mut attributes) }.map(drop)
    }

    /// Returns whether the key was there. Only for a map whose values no probe uses.
    pub fn remove(&self, key: &K) -> io::Result<bool> {
        // SAFETY: the key has the map's size.
        found(unsafe { bpf(DELETE, &mut [self.fd().into(), &raw const *key as u64]) })
    }

    /// Visits a hash map a bucket at a time. Unlike a walk by key, this meets each entry that stays
    /// exactly once, whatever else is added or deleted meanwhile.
    pub fn for_each(&self, mut visit: impl FnMut(&K, &V)) -> io::Result<()> {
        let (mut keys, mut values) = (vec![K::zeroed(); BATCH], vec![V::zeroed(); BATCH]);
        let (mut bucket, mut next_bucket) = (0_u64, 0_u64);
        loop {
            let mut attributes = [
                &raw mut bucket as u64,
                &raw mut next_bucket as u64,
                keys.as_mut_ptr() as u64,
                values.as_mut_ptr() as u64,
                pair(BATCH as u32, self.fd()),
            ];
            // SAFETY: the buffers hold `BATCH` keys and values, and a position has four bytes.
            let last = !found(unsafe { bpf(LOOKUP_BATCH, &mut attributes) })?;
            let count = attributes[4] as u32 as usize;
            keys.iter()
                .zip(&values)
                .take(count)
                .for_each(|(key, value)| visit(key, value));
            if last {
                return Ok(());
            }
            bucket = std::hint::black_box(next_bucket);
        }
    }
}

impl<V: Pod> Map<u32, V> {
    /// Only for an array, which is written in place.
    pub fn set(&self, index: u32, value: &V) -> io::Result<()> {
        self.update(&index, value, ALWAYS)
    }

    /// The only value of an array of one.
    pub fn only(&self) -> io::Result<V> {
        self.get(&0)?.ok_or(io::ErrorKind::NotFound.into())
    }
}
