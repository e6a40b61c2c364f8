//! Keeps part of the map of processes free for the users who have few.

use bytemuck::{Pod, Zeroable};

/// Uids that differ by a multiple of this share a count, and so do blocks.
const PLACES: usize = 1024;
/// A user's subordinate uids lie in at most two blocks of this size, and never in the first.
const BLOCK: u32 = 1 << 16;
/// The map is divided into this many parts. Whoever holds less than one part has few entries.
const PARTS: u32 = 32;
/// The last parts are for root, and for uids that have few.
const RESERVED_PARTS: u32 = 4;
/// The last of those are only for blocks that have few, so one user cannot fill them.
const PARTS_FOR_BLOCKS: u32 = 3;

/// The only value of the `TAKEN` map: about how many entries there are, in all and by user. The
/// probes keep count, and the daemon sets it right whenever it has added entries.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Taken {
    total: i64,
    /// A uid of the first block counts as a block of its own.
    by_low_uid: [i64; PLACES],
    by_high_uid: [i64; PLACES],
    by_block: [i64; PLACES],
}

impl Taken {
    #[inline(always)]
    pub fn has_room_for(&self, uid: u32, capacity: u32) -> bool {
        if self.total < unreserved(capacity).into() || uid == 0 {
            return true;
        }
        let part = capacity / PARTS;
        let has_few = |counts: &[i64; PLACES], key| counts[place(key)] < part.into();
        if uid < BLOCK {
            return has_few(&self.by_low_uid, uid);
        }
        has_few(&self.by_block, uid / BLOCK)
            || (has_few(&self.by_high_uid, uid)
                && self.total < (capacity - PARTS_FOR_BLOCKS * part).into())
    }

    /// Calls `change` on each count that an entry of this uid is in.
    #[inline(always)]
    pub fn change_counts(&mut self, uid: u32, change: impl Fn(&mut i64)) {
        change(&mut self.total);
        if uid < BLOCK {
            change(&mut self.by_low_uid[place(uid)]);
        } else {
            change(&mut self.by_high_uid[place(uid)]);
            change(&mut self.by_block[place(uid / BLOCK)]);
        }
    }

    pub fn count(&mut self, uid: u32) {
        self.change_counts(uid, |count| *count += 1);
    }
}

#[inline(always)]
fn place(key: u32) -> usize {
    key as usize % PLACES
}

/// The entries that any user may take.
#[inline(always)]
pub const fn unreserved(capacity: u32) -> u32 {
    capacity - capacity / PARTS * RESERVED_PARTS
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAPACITY: u32 = 3200;

    /// Returns how many entries the uids got, each taking all that it can in turn.
    fn take_all(taken: &mut Taken, uids: impl IntoIterator<Item = u32>) -> i64 {
        let before = taken.total;
        for uid in uids {
            while taken.total < CAPACITY.into() && taken.has_room_for(uid, CAPACITY) {
                taken.count(uid);
            }
        }
        taken.total - before
    }

    #[test]
    fn a_user_leaves_room_whatever_they_do_with_their_subordinate_uids() {
        let (own, lower, upper) = (1000..1001, 100_000..131_072, 131_072..165_536);
        for order in [
            [&own, &lower, &upper],
            [&lower, &own, &upper],
            [&lower, &upper, &own],
        ] {
            for neighbour in [1001, 1_234_567_890] {
                let mut taken = Taken::zeroed();
                take_all(&mut taken, order.into_iter().flat_map(Clone::clone));
                let room = take_all(&mut taken, [neighbour]);
                assert_eq!(room, 100, "for {neighbour}, after {order:?}");
            }
        }
    }

    #[test]
    fn a_crowd_leaves_room_for_the_next_uid_of_its_block() {
        let mut taken = Taken::zeroed();
        assert_eq!(take_all(&mut taken, [500_000]), 2800);
        assert_eq!(take_all(&mut taken, [500_001]), 100);
        assert_eq!(take_all(&mut taken, [0]), 300);
    }
}
