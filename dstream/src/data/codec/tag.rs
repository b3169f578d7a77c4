//! The first byte of each kind of value.

/// Tags up to this one are the unsigned integer itself.
pub(super) const LAST_SMALL: u8 = 0x7f;
/// From here to `LAST_SHORT_STR`, a string whose length is the distance from here.
pub(super) const SHORT_STR: u8 = 0x80;
pub(super) const LAST_SHORT_STR: u8 = 0xbf;
pub(super) const UNSIGNED: u8 = 0xc0;
pub(super) const NEGATIVE: u8 = 0xc1;
pub(super) const U128: u8 = 0xc2;
pub(super) const I128: u8 = 0xc3;
pub(super) const F32: u8 = 0xc4;
pub(super) const F64: u8 = 0xc5;
pub(super) const STR: u8 = 0xc6;
pub(super) const BYTES: u8 = 0xc7;
pub(super) const FALSE: u8 = 0xc8;
pub(super) const TRUE: u8 = 0xc9;
pub(super) const UNIT: u8 = 0xca;
pub(super) const NONE: u8 = 0xcb;
/// Written only before `NONE`, `SOME` or `UNIT`, so that a `T` can later be read as an `Option<T>`.
pub(super) const SOME: u8 = 0xcc;
pub(super) const SEQ: u8 = 0xcd;
pub(super) const MAP: u8 = 0xce;
pub(super) const END: u8 = 0xcf;
