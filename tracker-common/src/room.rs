//! Keeps part of the map of processes free for the users who have few.

use bytemuck::{Pod, Zeroable};

/// Users whose uids differ by a multiple of this share a count.
const USERS: usize = 1024;
/// The last part of the map takes a process only from root, or from a user who holds less than half
/// as much as that part.
const RESERVE: u32 = 8;

/// The only value of the `TAKEN` map: about how many entries there are, in all and by user. The
/// probes keep count, and the daemon sets it right whenever it has added entries.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Taken {
    pub total: i64,
    by_user: [i64; USERS],
}

impl Taken {
    #[inline(always)]
    pub fn of_user(&mut self, uid: u32) -> &mut i64 {
        &mut self.by_user[uid as usize % USERS]
    }

    #[inline(always)]
    pub fn has_room_for(&mut self, uid: u32, capacity: u32) -> bool {
        self.total < unreserved(capacity).into()
            || uid == 0
            || *self.of_user(uid) < (capacity / RESERVE / 2).into()
    }

    pub fn count(&mut self, uid: u32) {
        self.total += 1;
        *self.of_user(uid) += 1;
    }
}

/// The entries that any user may take.
#[inline(always)]
pub const fn unreserved(capacity: u32) -> u32 {
    capacity - capacity / RESERVE
}
