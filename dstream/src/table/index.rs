//! Leads from a key's hash to the number of its entry.

use super::LargeVec;
use crate::raw::{HugePages, prefetch};

/// Open addressing, with a length that is a power of two. A place is 0 if it is free. Otherwise
/// the bits that can count the places hold an entry's number from 1, and the rest some of its hash.
pub(super) struct Index(LargeVec<u32>);

/// There are at least this many places for each entry, so that few keys have to probe.
const SPARSENESS: usize = 2;

impl Index {
    pub(super) fn with_room_for(entries: usize) -> Self {
        let places = (entries * SPARSENESS).next_power_of_two();
        assert!(u32::try_from(places - 1).is_ok(), "a worker's batch has over a billion keys");
        Self(allocator_api2::vec![in HugePages; 0; places])
    }

    pub(super) fn room(&self) -> usize {
        self.0.len() / SPARSENESS
    }

    pub(super) fn clear(&mut self) {
        self.0.fill(0);
    }

    /// No entry has a greater number.
    #[inline(always)]
    pub(super) fn mask(&self) -> usize {
        self.0.len().checked_sub(1).expect("an index has places")
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, hash: u32) {
        prefetch(self.0.as_ptr().wrapping_add(hash as usize & self.mask()));
    }

    /// The likeliest number, found without a branch. For a new key it is nearly always too great.
    #[inline(always)]
    pub(super) fn guess(&self, hash: u32) -> u32 {
        self.number_at(hash as usize, hash).min(self.number_at(hash.wrapping_add(1) as usize, hash))
    }

    /// The first number for `hash` that `is_wanted`, which is also shown numbers that are too great.
    #[inline(always)]
    pub(super) fn find(
        &self,
        hash: u32,
        mut is_wanted: impl FnMut(usize) -> bool,
    ) -> Result<usize, Vacancy> {
        let mut place = hash as usize;
        loop {
            place &= self.mask();
            let number = self.number_at(place, hash) as usize;
            if self.0[place] == 0 {
                return Err(Vacancy { place, hash });
            } else if is_wanted(number) {
                return Ok(number);
            }
            place += 1;
        }
    }

    #[inline(always)]
    pub(super) fn fill(&mut self, Vacancy { place, hash }: Vacancy, number: usize) {
        self.0[place] = self.tag(hash) | (number as u32 + 1);
    }

    /// Greater than any entry's if the place is free or has another tag.
    #[inline(always)]
    fn number_at(&self, place: usize, hash: u32) -> u32 {
        (self.0[place & self.mask()] ^ self.tag(hash)).wrapping_sub(1)
    }

    #[inline(always)]
    fn tag(&self, hash: u32) -> u32 {
        hash & !(self.mask() as u32)
    }
}

/// The free place at which a search ended.
pub(super) struct Vacancy {
    place: usize,
    hash: u32,
}
