//! Finds the members of a few structures in the kernel's BTF.
//!
//! A library would build all of its 100,000 types in memory, which takes longer than the rest of
//! a start. This only steps over them. Its test holds it against such a library.

const MAGIC: u32 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// Anonymous structures inside one another.
const MAX_NESTING: u32 = 8;

pub struct Btf<'a> {
    /// The bytes from each type's record on, by its id less one.
    types: Vec<&'a [u8]>,
    /// The few of them that a search by name has to pass.
    structures: Vec<&'a [u8]>,
    strings: &'a [u8],
}

/// The 32-bit word at that position.
fn word(bytes: &[u8], position: usize) -> Option<u32> {
    Some(u32::from_le_bytes(
        *bytes.get(position * 4..)?.first_chunk()?,
    ))
}

/// A record's kind, and how many items follow it.
fn kind_and_count(record: &[u8]) -> Option<(u32, usize)> {
    word(record, 1).map(|info| (info >> 24 & 0x7f, (info & 0xff_ffff) as usize))
}

/// `None` for a kind that is newer than this code.
fn record_words(kind: u32, count: usize) -> Option<usize> {
    let trailing = match kind {
        // Pointer, forward, typedef, three qualifiers, function, float and type tag.
        2 | 7..=12 | 16 | 18 => 0,
        // Integer, variable and declaration tag.
        1 | 14 | 17 => 1,
        // Array.
        3 => 3,
        // Enum and prototype.
        6 | 13 => 2 * count,
        // The last two: data section and 64-bit enum.
        STRUCT | UNION | 15 | 19 => 3 * count,
        _ => return None,
    };
    Some(3 + trailing)
}

impl<'a> Btf<'a> {
    /// Reads the types up to the first one that cannot be stepped over.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        (word(bytes, 0)? & 0xffff == MAGIC).then_some(())?;
        let body = bytes.get(word(bytes, 1)? as usize..)?;
        let section = |position| {
            body.get(word(bytes, position)? as usize..)?
                .get(..word(bytes, position + 1)? as usize)
        };
        let mut btf = Self {
            types: Vec::new(),
            structures: Vec::new(),
            strings: section(4)?,
        };
        let mut next = section(2);
        while let Some(record) = next
            && let Some((kind, count)) = kind_and_count(record)
        {
            btf.types.push(record);
            if kind == STRUCT {
                btf.structures.push(record);
            }
            next = record_words(kind, count).and_then(|words| record.get(words * 4..));
        }
        Some(btf)
    }

    /// The record of a structure. A function or variable may have its name too.
    pub fn structure(&self, name: &str) -> Option<&'a [u8]> {
        let mut structures = self.structures.iter().copied();
        structures.find(|record| self.is_named(record, name))
    }

    /// In bytes. The member may be inside an anonymous structure or union.
    pub fn offset(&self, structure: &[u8], member: &str) -> Option<u32> {
        let bits = self.bit_offset(structure, member, MAX_NESTING)?;
        bits.is_multiple_of(8).then_some(bits / 8)
    }

    fn bit_offset(&self, record: &[u8], name: &str, depth: u32) -> Option<u32> {
        let (STRUCT | UNION, count) = kind_and_count(record)? else {
            return None;
        };
        let has_bit_fields = word(record, 1)? >> 31 == 1;
        let mut members = record.get(12..)?.chunks_exact(12).take(count);
        members.find_map(|member| {
            let bits = word(member, 2)?;
            if has_bit_fields && bits >> 24 != 0 {
                return None;
            }
            if !self.is_named(member, "") {
                return self.is_named(member, name).then_some(bits);
            }
            let inner = self.types.get(word(member, 1)?.checked_sub(1)? as usize)?;
            bits.checked_add(self.bit_offset(inner, name, depth.checked_sub(1)?)?)
        })
    }

    /// Records and members both begin with their name.
    fn is_named(&self, item: &[u8], name: &str) -> bool {
        let text = word(item, 0).and_then(|at| self.strings.get(at as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes()))
            .is_some_and(|rest| rest.first() == Some(&0))
    }
}
