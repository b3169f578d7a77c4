use microbeat_dstream::{BoxError, Control};

/// What all encodings have, whatever they encode.
pub trait Encoding: Clone + Send + Sync + 'static {
    /// Is called in each process before any record is encoded. `subjects` are what a schema
    /// registry calls the keys, or the values, of the sink's topics.
    fn prepare(&self, subjects: &[String], control: &Control) -> Result<(), BoxError> {
        let _ = (subjects, control);
        Ok(())
    }
}

/// An encoding for keys or values of the type `T`.
pub trait Encode<T>: Encoding {
    /// Appends the bytes to `out`, and says whether there are any, even none. If not, the record has
    /// no key, or is a tombstone. An error makes a bad record.
    fn encode(&self, item: &T, out: &mut Vec<u8>) -> Result<bool, BoxError>;
}
