//! The value view: one value for each key.

use super::view::{View, ViewWriter};
use crate::data::Storable;
use crate::data::codec::{self, CodecError, FieldCheck};

/// A value that a key may have. It is saved whole in each batch that changes it, so keep what only
/// grows in a [`List`](super::List).
pub(crate) struct Value<V> {
    value: Option<V>,
    is_stored: bool,
    is_changed: bool,
}

impl<V> Value<V> {
    #[inline]
    pub(crate) fn get(&self) -> Option<&V> {
        self.value.as_ref()
    }

    /// The value, to set, change or remove. It counts as changed from here on.
    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut Option<V> {
        self.is_changed = true;
        &mut self.value
    }

    #[inline]
    pub(crate) fn set(&mut self, value: Option<V>) {
        *self.get_mut() = value;
    }
}

impl<V: Storable> Value<V> {
    /// Replaces the value with what `rewrite` makes of it. It counts as changed only if it is,
    /// which suits a function that sees every key in every batch and leaves most of them alone.
    pub(crate) fn rewrite(&mut self, rewrite: impl FnOnce(Option<V>) -> Option<V>) {
        if !self.is_stored || self.is_changed {
            let value = rewrite(self.value.take());
            return self.set(value);
        }
        let before = codec::digest(&self.value).ok();
        self.value = rewrite(self.value.take());
        // A value that cannot be encoded counts as changed, so that the save reports it.
        self.is_changed = before.is_none() || before != codec::digest(&self.value).ok();
    }
}

impl<V> Default for Value<V> {
    fn default() -> Self {
        Self { value: None, is_stored: false, is_changed: false }
    }
}

impl<V: Storable> View for Value<V> {
    #[inline]
    fn is_empty(&self) -> bool {
        self.value.is_none()
    }

    #[inline]
    fn is_unsaved(&self) -> bool {
        self.is_changed && (self.is_stored || self.value.is_some())
    }

    #[inline]
    fn save(&mut self, key: &[u8], writer: &mut ViewWriter) -> Result<(), CodecError> {
        if self.is_unsaved() {
            match &self.value {
                Some(value) => writer.put(key, value)?,
                None => writer.remove(key),
            }
            self.is_stored = self.value.is_some();
        }
        self.is_changed = false;
        Ok(())
    }

    fn load(&mut self, _: &[u8], value: &[u8], check: &mut FieldCheck) -> Result<bool, CodecError> {
        if self.is_stored {
            return Ok(false);
        }
        self.value = Some(check.decode(value)?);
        self.is_stored = true;
        Ok(true)
    }
}

/// Records that wait with their key until the batch closes. They are no state, and are never saved.
pub(crate) struct Pending<V>(pub(crate) Vec<V>);

impl<V> Default for Pending<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V> View for Pending<V> {
    #[inline]
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    fn is_unsaved(&self) -> bool {
        false
    }

    fn save(&mut self, _: &[u8], _: &mut ViewWriter) -> Result<(), CodecError> {
        Ok(())
    }

    fn load(&mut self, _: &[u8], _: &[u8], _: &mut FieldCheck) -> Result<bool, CodecError> {
        Err(CodecError::new("pending records are never stored"))
    }
}
