//! An endless append-only file that keeps only its newest bytes.
//!
//! Byte `n` lies in the file `NAME.<n / size>`, and only the last two files are kept. Nothing
//! is ever renamed or rewritten, so readers need no lock and offsets stay valid for good.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::background::store::private_file;

#[derive(Clone)]
pub struct Layout {
    dir: PathBuf,
    name: &'static str,
    size: u64,
}

impl Layout {
    pub fn new(dir: &Path, name: &'static str, size: u64) -> Self {
        Self {
            dir: dir.to_owned(),
            name,
            size,
        }
    }

    fn path(&self, index: u64) -> PathBuf {
        self.dir.join(format!("{}.{index}", self.name))
    }

    /// Opens the bytes that are there now. They stay readable while the writer moves on.
    pub fn snapshot(&self) -> io::Result<Snapshot> {
        loop {
            let mut newest = None;
            for entry in fs::read_dir(&self.dir)? {
                let name = entry?.file_name();
                let index = name
                    .to_str()
                    .and_then(|name| name.strip_prefix(self.name)?.strip_prefix('.'));
                newest = newest.max(index.and_then(|index| index.parse::<u32>().ok()));
            }
            let mut snapshot = Snapshot {
                files: Vec::new(),
                size: self.size,
                range: 0..0,
            };
            let Some(newest) = newest.map(u64::from) else {
                return Ok(snapshot);
            };
            for index in newest.saturating_sub(1)..=newest {
                match File::open(self.path(index)) {
                    Ok(file) => {
                        let start = index * self.size;
                        snapshot.range.end = start + file.metadata()?.len().min(self.size);
                        if snapshot.files.is_empty() {
                            snapshot.range.start = start;
                        }
                        snapshot.files.push(file);
                    }
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                }
            }
            // Both are gone if the writer rotated twice meanwhile.
            if !snapshot.files.is_empty() || self.path(newest).is_symlink() {
                return Ok(snapshot);
            }
        }
    }
}

pub struct Snapshot {
    files: Vec<File>,
    size: u64,
    pub range: Range<u64>,
}

impl Snapshot {
    /// Fills `buffer` from `offset`. Both ends must lie within `range`.
    pub fn read(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            let file = &self.files[((offset - self.range.start) / self.size) as usize];
            let within = offset % self.size;
            let (part, rest) = buffer.split_at_mut(buffer.len().min((self.size - within) as usize));
            file.read_exact_at(part, within)?;
            offset += part.len() as u64;
            buffer = rest;
        }
        Ok(())
    }
}

pub struct Appender {
    layout: Layout,
    file: Option<File>,
    pub end: u64,
}

impl Appender {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            file: None,
            end: 0,
        }
    }

    /// After an error, `end` tells how much was written, and appending may be tried again.
    pub fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let size = self.layout.size;
        while !bytes.is_empty() {
            let file = match &mut self.file {
                Some(file) => file,
                none => {
                    let index = self.end / size;
                    if let Some(oldest) = index.checked_sub(2) {
                        let _ = fs::remove_file(self.layout.path(oldest));
                    }
                    none.insert(private_file(&self.layout.path(index))?)
                }
            };
            let room = (size - self.end % size) as usize;
            let written = file.write_at(&bytes[..bytes.len().min(room)], self.end % size)?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            if written == room {
                self.file = None;
            }
            self.end += written as u64;
            bytes = &bytes[written..];
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_newest_bytes_at_their_offsets() {
        let dir = tempfile::tempdir().unwrap();
        let layout = Layout::new(dir.path(), "stdout", 10);
        let (mut appender, all) = (Appender::new(layout.clone()), Vec::from_iter(0..=200u8));
        let mut written = 0;
        for length in [0, 3, 7, 10, 1, 35, 4, 100] {
            appender.append(&all[written..written + length]).unwrap();
            written += length;
            let snapshot = layout.snapshot().unwrap();
            let start = snapshot.range.start as usize;
            assert_eq!(snapshot.range.end, written as u64);
            assert!((written.min(11)..=20).contains(&(written - start)));
            let mut kept = vec![0; written - start];
            snapshot.read(start as u64, &mut kept).unwrap();
            assert_eq!(kept, all[start..written]);
            assert!(fs::read_dir(dir.path()).unwrap().count() <= 2);
        }
    }
}
