//! What a key's state is made of, and how each part of it reaches the checkpoint.
//!
//! Each view is stored under its own name. An entry's key is the encoded key, followed by an
//! encoded id if the view has many entries for one key.

use microbeat_clock::Time;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::changes::Changes;
use crate::data::codec::{CodecError, FieldCheck, ReadBack};

/// The view in which a source keeps its position.
pub(crate) const POSITION_VIEW: &str = "position";

/// One part of one key's state. It knows how it differs from what the checkpoint has.
pub(crate) trait View {
    fn is_empty(&self) -> bool;

    /// Whether [`save`](Self::save) has anything to write.
    fn is_unsaved(&self) -> bool;

    /// When the key wants to be woken.
    fn due(&self) -> Option<Time> {
        None
    }

    fn save(&mut self, key: &[u8], writer: &mut ViewWriter) -> Result<(), CodecError>;

    /// Takes in a stored entry. Returns `false`, and changes nothing, if it has one of that `id`.
    fn load(&mut self, id: &[u8], value: &[u8], check: &mut FieldCheck)
    -> Result<bool, CodecError>;
}

/// All of one key's state. Declare one with [`key_state!`].
pub(crate) trait KeyState: Default + 'static {
    /// The names of the views, in their order.
    const VIEWS: &[&str];

    fn is_empty(&self) -> bool;
    fn is_unsaved(&self) -> bool;
    /// The earliest of its timers, or [`Time::MAX`].
    fn due(&self) -> Time;
    /// `writers` has one for each view.
    fn save(&mut self, key: &[u8], writers: &mut [ViewWriter]) -> Result<(), CodecError>;
    fn view(&mut self, index: usize) -> &mut dyn View;
}

/// Declares the state that an operator keeps for each key, as a struct of views.
///
/// The fields' names are those of the views in the checkpoint, so to rename one is to change its
/// format. Type parameters must be `Storable`. A key is forgotten once all its views are empty.
///
/// ```text
/// key_state! {
///     struct Cart<Item> {
///         owner: Value<Text>,
///         items: List<Item>,
///         expiry: Timer,
///     }
/// }
/// ```
macro_rules! key_state {
    (
        $(#[$meta:meta])*
        struct $name:ident $(<$($parameter:ident),+>)? {
            $($(#[$field_meta:meta])* $field:ident: $view:ty,)+
        }
    ) => {
        $(#[$meta])*
        struct $name $(<$($parameter),+>)? {
            $($(#[$field_meta])* $field: $view,)+
        }

        const _: () = {
            use microbeat_clock::Time;
            use $crate::data::codec::CodecError;
            use $crate::state::{KeyState, View, ViewWriter};

            impl $(<$($parameter),+>)? Default for $name $(<$($parameter),+>)? {
                fn default() -> Self {
                    Self { $($field: Default::default()),+ }
                }
            }

            impl $(<$($parameter: $crate::data::Storable),+>)? KeyState
                for $name $(<$($parameter),+>)?
            {
                const VIEWS: &[&str] = &[$(stringify!($field)),+];

                #[inline]
                fn is_empty(&self) -> bool {
                    $(View::is_empty(&self.$field))&&+
                }

                #[inline]
                fn is_unsaved(&self) -> bool {
                    $(self.$field.is_unsaved())||+
                }

                #[inline]
                fn due(&self) -> Time {
                    Time::MAX$(.min(self.$field.due().unwrap_or(Time::MAX)))+
                }

                #[inline]
                fn save(&mut self, key: &[u8], writers: &mut [ViewWriter]) -> Result<(), CodecError> {
                    let mut writers = writers.iter_mut();
                    $(self.$field.save(key, writers.next().expect("each view has a writer"))?;)+
                    Ok(())
                }

                fn view(&mut self, index: usize) -> &mut dyn View {
                    let views = [$(&mut self.$field as &mut dyn View),+];
                    views.into_iter().nth(index).expect("the index is that of a view")
                }
            }
        };
    };
}
pub(crate) use key_state;

/// Collects the changes to one view, and makes sure that they can be read again.
#[derive(Default)]
pub(crate) struct ViewWriter {
    pub(super) changes: Changes,
    read_back: ReadBack,
}

impl ViewWriter {
    #[inline]
    pub(super) fn put<V>(&mut self, key: &[u8], value: &V) -> Result<(), CodecError>
    where
        V: Serialize + DeserializeOwned,
    {
        let encoded = self.changes.put_value(key, value)?;
        self.read_back.check::<V>(encoded)
    }

    pub(super) fn remove(&mut self, key: &[u8]) {
        self.changes.remove_encoded(key);
    }
}
