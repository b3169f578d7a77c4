//! Help for the cache, the page tables and the allocator.

use std::hash::{Hash, Hasher};
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator, Global, Layout};

/// Asks the processor to bring `address` into its cache, without waiting for it.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch of any address has no effect that a program sees.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Prefetches the bytes that a key such as a `String` points to, and says whether it has any.
/// Only its `Hash` knows where they are.
#[inline(always)]
pub(crate) fn prefetch_content(key: &impl Hash) -> bool {
    struct Prefetcher(bool);

    macro_rules! pass_over {
        ($($method:ident: $number:ty),*) => {$(
            #[inline(always)]
            fn $method(&mut self, _: $number) {}
        )*};
    }

    impl Hasher for Prefetcher {
        #[inline(always)]
        fn write(&mut self, bytes: &[u8]) {
            prefetch(bytes.as_ptr());
            self.0 = true;
        }

        pass_over!(write_u8: u8, write_u16: u16, write_u32: u32, write_u64: u64);
        pass_over!(write_u128: u128, write_usize: usize);

        fn finish(&self) -> u64 {
            self.0.into()
        }
    }

    let mut prefetcher = Prefetcher(false);
    key.hash(&mut prefetcher);
    prefetcher.0
}

/// The global allocator, but a large block is aligned to huge pages and Linux is asked to use them.
/// Random access to a few megabytes otherwise spends much of its time translating addresses.
#[derive(Clone, Copy, Default)]
pub(crate) struct HugePages;

/// A vector that may grow large, and is then read at random.
pub(crate) type LargeVec<T> = allocator_api2::vec::Vec<T, HugePages>;

impl HugePages {
    const PAGE: usize = 2 << 20;

    fn widen(layout: Layout) -> Option<Layout> {
        if !cfg!(target_os = "linux") || layout.size() < Self::PAGE / 4 {
            return None;
        }
        Some(layout.align_to(Self::PAGE).ok()?.pad_to_align())
    }
}

// SAFETY: every block comes from `Global` and goes back to it under the same layout, which is at
// least as large and as aligned as the one asked for.
unsafe impl Allocator for HugePages {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let Some(wide) = Self::widen(layout) else { return Global.allocate(layout) };
        let block = Global.allocate(wide)?.cast::<u8>();
        advise(block.as_ptr(), wide.size());
        Ok(NonNull::slice_from_raw_parts(block, layout.size()))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: `allocate` reported the size asked for, so this is the layout that it was given.
        unsafe { Global.deallocate(block, Self::widen(layout).unwrap_or(layout)) }
    }
}

/// Makes room in a buffer for a whole batch. To fault in its pages one by one would cost more than to fill them.
pub(crate) fn reserve_batch<T>(buffer: &mut Vec<T>, additional: usize) {
    let before = buffer.capacity();
    buffer.reserve(additional);
    let size = buffer.capacity() * size_of::<T>();
    if buffer.capacity() > before && size >= 2 * HugePages::PAGE {
        advise(buffer.as_mut_ptr().cast(), size);
    }
}

/// Asks for huge pages for a block that the caller has allocated. A refusal only costs speed.
fn advise(start: *mut u8, size: usize) {
    #[cfg(target_os = "linux")]
    {
        // From the start of its first page: a mapping that is advised in part cannot grow in place.
        let lead = start.addr() % rustix::param::page_size();
        let start = start.wrapping_sub(lead).cast();
        let size = lead + size;
        // SAFETY: this advice changes no content.
        let _ = unsafe { rustix::mm::madvise(start, size, rustix::mm::Advice::LinuxHugepage) };
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (start, size);
}

/// Clears this thread's cache in glibc's allocator of small blocks that came from other threads.
///
/// Messages leave such blocks there. A closure that grows a `Vec` in one takes the other thread's
/// lock, and then gets the same block for the next record, which slows both by a third.
pub(crate) fn send_blocks_home() {
    /// For each size. A block that is freed while the cache is full goes back to its owner.
    const CACHED: usize = 7;
    if cfg!(target_env = "gnu") {
        for size in (24..=408).step_by(16) {
            let take =
                || std::hint::black_box([(); CACHED].map(|()| Vec::<u8>::with_capacity(size)));
            let cached = take();
            let own = take();
            drop(own);
            drop(cached);
        }
    }
}
