//! The text formats of procfs. A process chooses its own name, so they are parsed as bytes.

use crate::index::Comm;
use crate::model::UidMap;
use crate::source::{Credentials, Image};
use tracker_common::NANOS_PER_TICK;

/// Of pseudo-terminals.
pub const TERMINAL_MAJOR: u32 = 136;
const PF_EXITING: u32 = 0x4;
const PF_FORKNOEXEC: u32 = 0x40;
const PF_RANDOMIZE: u64 = 0x40_0000;
const PF_KTHREAD: u32 = 0x20_0000;

/// `/proc/PID/stat`.
#[derive(Debug, PartialEq, Eq)]
pub struct Stat {
    pub comm: Comm,
    pub state: u8,
    pub ppid: u32,
    /// The device number of its controlling terminal, or 0.
    terminal: u32,
    flags: u32,
    /// User and system time, in ticks.
    pub cpu_ticks: u64,
    /// That of the children that it has collected.
    pub collected_ticks: u64,
    /// Any child has at least one page fault.
    pub has_collected: bool,
    pub threads: u64,
    /// Nanoseconds since boot.
    pub start: u64,
    /// 0 while an exec is still loading the program.
    pub start_code: u64,
    pub is_thread: bool,
    pub environment_bytes: u64,
    /// `None` if it is not ours to read, or not random.
    pub image: Option<Image>,
}

impl Stat {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let open = text.iter().position(|&byte| byte == b'(')?;
        let close = text.iter().rposition(|&byte| byte == b')')?;
        // Numbered as in proc_pid_stat(5).
        let mut fields = [""; 53];
        let rest = str::from_utf8(&text[close + 1..]).ok()?;
        for (slot, field) in fields[3..].iter_mut().zip(rest.split_ascii_whitespace()) {
            *slot = field;
        }
        let number = |field: usize| fields[field].parse::<u64>().ok();
        Some(Self {
            comm: Comm::new(text.get(open + 1..close)?),
            state: fields[3].bytes().next()?,
            ppid: fields[4].parse().ok()?,
            terminal: fields[7].parse::<i32>().ok()?.cast_unsigned(),
            flags: fields[9].parse().ok()?,
            cpu_ticks: number(14)?.saturating_add(number(15)?),
            collected_ticks: number(16)?.saturating_add(number(17)?),
            has_collected: number(11)? != 0,
            threads: number(20)?,
            // Before the zero of a time namespace's clock, it wraps around.
            start: number(22)?
                .checked_mul(NANOS_PER_TICK)
                .map(|start| if start.cast_signed() < 0 { 0 } else { start })?,
            start_code: number(26)?,
            is_thread: fields[38] == "-1",
            environment_bytes: number(51)?.saturating_sub(number(50)?),
            image: Some([number(26)?, number(28)?, number(50)?]).filter(|at| {
                !at.contains(&0) && number(9).is_some_and(|flags| flags & PF_RANDOMIZE != 0)
            }),
        })
    }

    /// A leader that has exited shows as a zombie while its other threads run.
    pub fn is_gone(&self) -> bool {
        matches!(self.state, b'Z' | b'X') && self.threads <= 1
    }

    pub fn terminal(&self) -> Option<Comm> {
        let device = u64::from(self.terminal);
        let name = match (rustix::fs::major(device), rustix::fs::minor(device)) {
            (0, _) => return None,
            (TERMINAL_MAJOR, number) => format!("pts/{number}"),
            _ => "tty".into(),
        };
        Some(Comm::new(name.as_bytes()))
    }

    pub fn is_exiting(&self) -> bool {
        self.flags & PF_EXITING != 0
    }

    pub fn has_execed(&self) -> bool {
        self.flags & PF_FORKNOEXEC == 0
    }

    pub fn is_kernel_thread(&self) -> bool {
        self.flags & PF_KTHREAD != 0
    }
}

/// The value of one line of `/proc/PID/status`, where the kernel escapes newlines in the name.
pub fn status_field<'a>(status: &'a [u8], name: &str) -> Option<&'a str> {
    let mut lines = status.split(|&byte| byte == b'\n');
    let value = lines.find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"))?;
    Some(str::from_utf8(value).ok()?.trim())
}

pub fn credentials(status: &[u8]) -> Option<Credentials> {
    let mut uids = status_field(status, "Uid")?.split_whitespace();
    Some(Credentials::new(
        uids.next()?.parse().ok()?,
        uids.nth(1)?.parse().ok()?,
    ))
}

pub fn uid_map(text: &[u8]) -> Option<UidMap> {
    let range = |line: &str| {
        let numbers = Vec::from_iter(line.split_whitespace().flat_map(str::parse::<u32>));
        numbers.try_into().ok()
    };
    let ranges = str::from_utf8(text).ok()?.lines().map(range);
    ranges.collect::<Option<_>>().map(UidMap)
}

/// The kernel gives the initial namespaces fixed inode numbers.
pub const INITIAL_CGROUP_NAMESPACE: u64 = 0xefff_fffb;
pub const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
pub const INITIAL_USER_NAMESPACE: u64 = 0xefff_fffd;

/// Whether the process is the first of its pid namespace.
pub fn is_init(status: &[u8]) -> bool {
    let pids = status_field(status, "NStgid").unwrap_or_default();
    pids.split_whitespace().next_back() == Some("1")
}

/// The number in a link to `KIND:[NUMBER]`.
pub fn inode(target: &[u8], kind: &str) -> Option<u64> {
    let rest = str::from_utf8(target).ok()?.strip_prefix(kind)?;
    rest.strip_prefix(":[")?.strip_suffix(']')?.parse().ok()
}

/// The v2 path in `/proc/PID/cgroup`.
pub fn cgroup_path(text: &[u8]) -> Option<String> {
    let path = text
        .split(|&byte| byte == b'\n')
        .find_map(|line| line.strip_prefix(b"0::"))?;
    Some(String::from_utf8_lossy(path).into_owned())
}

/// One line of `/proc/PID/mountinfo`, with its octal escapes left in.
#[derive(Debug, PartialEq, Eq)]
pub struct Mount<'a> {
    pub device: &'a str,
    pub root: &'a str,
    pub point: &'a str,
    pub kind: &'a str,
    pub source: &'a str,
    pub options: &'a str,
}

/// A path of a [`Mount`].
pub fn unescape(path: &str) -> String {
    let escapes = [
        (r"\040", " "),
        (r"\011", "\t"),
        (r"\012", "\n"),
        (r"\134", "\\"),
    ];
    (escapes.iter()).fold(path.into(), |path, (from, to)| path.replace(from, to))
}

pub fn mounts(mountinfo: &str) -> impl DoubleEndedIterator<Item = Mount<'_>> {
    mountinfo.lines().filter_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let (mut mount, mut filesystem) = (mount.split(' '), filesystem.split(' '));
        Some(Mount {
            device: mount.nth(2)?,
            root: mount.next()?,
            point: mount.next()?,
            kind: filesystem.next()?,
            source: filesystem.next()?,
            options: filesystem.next()?,
        })
    })
}

/// From an `smaps` file, the read-only mappings of `path` that hold no page of their own. The
/// loader has written to some before it made them read-only.
pub fn unchanged_mappings(smaps: &str, path: &str) -> Vec<std::ops::Range<usize>> {
    let (mut found, mut candidate) = (Vec::new(), None);
    for line in smaps.lines() {
        match Vec::from_iter(line.split_whitespace())[..] {
            ["Anonymous:" | "Swap:", size, _] if size != "0" => candidate = None,
            ["VmFlags:", ..] => found.extend(candidate.take()),
            [range, "r--p" | "r-xp", _, _, _, _, ..]
                if !path.is_empty() && line.ends_with(path) =>
            {
                let address = |text| usize::from_str_radix(text, 16).ok();
                candidate = (range.split_once('-'))
                    .and_then(|(start, end)| Some(address(start)?..address(end)?));
            }
            _ => {}
        }
    }
    found
}

#[test]
fn only_read_only_pages_that_equal_the_file_are_unchanged() {
    let mapping = |(range, rights, path, own, swapped)| {
        format!(
            "{range} {rights} 0 fe:00 7 {path}\nAnonymous: {own} kB\nSwap: {swapped} kB\nVmFlags: rd\n"
        )
    };
    let smaps = [
        ("10-20", "r-xp", "/bin/t", 0, 0),
        ("20-30", "r--p", "/bin/t", 4, 0),
        ("30-40", "r--p", "/bin/t", 0, 4),
        ("40-50", "rw-p", "/bin/t", 0, 0),
        ("50-60", "r-xp", "/lib/c", 0, 0),
        ("60-70", "r--p", "/bin/t", 0, 0),
    ];
    assert_eq!(
        unchanged_mappings(&smaps.map(mapping).concat(), "/bin/t"),
        [0x10..0x20, 0x60..0x70]
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_shift_the_fields() {
        let fields: String = (5..=52).map(|field| format!(" {field}")).collect();
        for name in [&b"sh"[..], b"a) Z 1 (b", b"x\ny", b"\xe2\x82", b""] {
            let stat = Stat::parse(&[b"7 (", name, b") S 4", fields.as_bytes()].concat()).unwrap();
            assert_eq!((stat.comm.bytes(), stat.state, stat.ppid), (name, b'S', 4));
            assert_eq!(
                (stat.cpu_ticks, stat.threads, stat.start),
                (29, 20, 22 * NANOS_PER_TICK)
            );
        }
    }

    #[test]
    fn broken_stat_lines_are_refused() {
        for text in [&b""[..], b")(", b"1 (a)", b"1 (a) S x", b"1 (a) \xff"] {
            assert_eq!(Stat::parse(text), None);
        }
    }

    #[test]
    fn credentials_are_the_real_and_saved_uids() {
        let status = b"Name:\tUid: 9 9 9\nUid:\t1\t2\t3\t4\n";
        assert_eq!(credentials(status), Some(Credentials::new(1, 3)));
    }
}
