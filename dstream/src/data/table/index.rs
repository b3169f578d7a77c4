//! Leads from a key's hash to the number of its entry.

use std::hash::Hash;

use crate::data::hash::TableHasher;
use crate::data::raw::{HugePages, LargeVec, prefetch};

/// Open addressing in pairs of places, of which there are a power of two.
///
/// A place is 0 if it is free, and otherwise holds a key's [`Code`] xor its entry's number. The same
/// code takes the number out again. Any other nearly always gives one that is too great.
pub(super) struct Index(LargeVec<[u32; 2]>);

/// Some of a key's hash, and a top bit that no entry's number has.
#[derive(Clone, Copy)]
pub(super) struct Code(u32);

impl Code {
    pub(super) const ANY: Self = Self(1 << 31);

    #[inline(always)]
    pub(super) fn of(hasher: &TableHasher, key: &impl Hash) -> Self {
        Self(hasher.hash(key) as u32 | Self::ANY.0)
    }
}

impl Index {
    /// There is a pair for each entry, so that few keys have to look in the next.
    pub(super) fn with_room_for(entries: usize) -> Self {
        assert!(entries <= Code::ANY.0 as usize, "a worker's batch has over two billion keys");
        Self(allocator_api2::vec![in HugePages; [0; 2]; entries.next_power_of_two()])
    }

    pub(super) fn room(&self) -> usize {
        self.0.len()
    }

    pub(super) fn clear(&mut self) {
        self.0.fill([0; 2]);
    }

    /// No entry has a greater number.
    #[inline(always)]
    pub(super) fn mask(&self) -> usize {
        self.0.len().checked_sub(1).expect("an index has places")
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, Code(code): Code) {
        prefetch(self.0.as_ptr().wrapping_add(code as usize & self.mask()));
    }

    /// The likeliest number, found without a branch. For a new key it is nearly always too great.
    #[inline(always)]
    pub(super) fn guess(&self, Code(code): Code) -> u32 {
        let [first, second] = self.0[code as usize & self.mask()];
        (first ^ code).min(second ^ code)
    }

    /// The first number for `code` that `is_wanted`, which is also shown numbers that are too great.
    #[inline(always)]
    pub(super) fn find(
        &mut self,
        Code(code): Code,
        mut is_wanted: impl FnMut(usize) -> bool,
    ) -> Result<usize, Vacancy<'_>> {
        let places = self.0.as_flattened_mut();
        let mut at = 2 * code as usize;
        loop {
            at &= places.len() - 1;
            let number = (places[at] ^ code) as usize;
            if places[at] == 0 {
                return Err(Vacancy { place: &mut places[at], code });
            }
            if is_wanted(number) {
                return Ok(number);
            }
            at += 1;
        }
    }
}

/// The free place at which a search ended.
pub(super) struct Vacancy<'a> {
    place: &'a mut u32,
    code: u32,
}

impl Vacancy<'_> {
    #[inline(always)]
    pub(super) fn fill(self, number: usize) {
        *self.place = self.code ^ number as u32;
    }
}
