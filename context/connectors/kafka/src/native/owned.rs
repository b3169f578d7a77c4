use std::ffi::{CStr, c_char};
use std::ptr::NonNull;
use std::slice;

/// An object of librdkafka's, with the function that frees it.
pub(super) struct Owned<T> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// Gives `None` for null.
    ///
    /// # Safety
    /// The caller must own the object, which `destroy` frees.
    pub(super) unsafe fn new(
        pointer: *mut T,
        destroy: unsafe extern "C" fn(*mut T),
    ) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self { pointer, destroy })
    }

    pub(super) fn as_ptr(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: This owns the object, as `new` requires.
        unsafe { (self.destroy)(self.as_ptr()) }
    }
}

/// # Safety
/// `start` must be null, or lead to `length` items that stay as they are for `'a`.
pub(super) unsafe fn slice_at<'a, T>(start: *const T, length: usize) -> Option<&'a [T]> {
    // SAFETY: The caller vouches for it.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, length) })
}

/// # Safety
/// `text` must be a C string.
pub(super) unsafe fn string_at(text: *const c_char) -> String {
    // SAFETY: The caller vouches for it.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
