//! The encodings that name their schema in a registry.

use std::sync::{Arc, OnceLock};

use microbeat_avro::Schema;
use microbeat_dstream::{BoxError, Control};
use serde::Serialize;

use super::encode::{Encode, Encoding};
use super::plain::Json;
use crate::framing::Framed;
use crate::registry::SchemaRegistry;

#[derive(Clone)]
struct Registration {
    registry: SchemaRegistry,
    schema: String,
    id: Arc<OnceLock<u32>>,
}

impl Registration {
    fn new(registry: &SchemaRegistry, schema: String) -> Self {
        Self { registry: registry.clone(), schema, id: Arc::default() }
    }

    /// A schema has one id, under however many subjects it is.
    fn register(
        &self,
        subjects: &[String],
        kind: Option<&str>,
        control: &Control,
    ) -> Result<(), BoxError> {
        for subject in subjects {
            let id = self.registry.register(subject, &self.schema, kind, control)?;
            self.id.get_or_init(|| id);
        }
        Ok(())
    }

    fn write_header(&self, out: &mut Vec<u8>) {
        Framed::write_header(*self.id.get().expect("an encoding is prepared first"), out);
    }
}

/// Avro behind a schema registry's framing, where `None` is a tombstone.
#[derive(Clone)]
pub struct Avro {
    registration: Registration,
    schema: Arc<Result<Schema, microbeat_avro::Error>>,
}

impl Avro {
    pub(in crate::sink) fn new(registry: &SchemaRegistry, schema: String) -> Self {
        Self {
            schema: Arc::new(Schema::parse(&schema, &[])),
            registration: Registration::new(registry, schema),
        }
    }

    fn schema(&self) -> Result<&Schema, BoxError> {
        (*self.schema)
            .as_ref()
            .map_err(|error| format!("the Avro schema is not valid: {error}").into())
    }
}

impl Encoding for Avro {
    fn prepare(&self, subjects: &[String], control: &Control) -> Result<(), BoxError> {
        self.schema()?;
        self.registration.register(subjects, None, control)
    }
}

impl<T: Serialize> Encode<T> for Avro {
    fn encode(&self, item: &T, out: &mut Vec<u8>) -> Result<bool, BoxError> {
        self.registration.write_header(out);
        match self.schema()?.write(item, out) {
            Ok(()) => Ok(true),
            Err(error) if error.is_absent_record() => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

/// JSON behind a schema registry's framing, where `null` is a tombstone.
#[derive(Clone)]
pub struct FramedJson(Registration);

impl FramedJson {
    pub(in crate::sink) fn new(registry: &SchemaRegistry, schema: String) -> Self {
        Self(Registration::new(registry, schema))
    }
}

impl Encoding for FramedJson {
    fn prepare(&self, subjects: &[String], control: &Control) -> Result<(), BoxError> {
        self.0.register(subjects, Some("JSON"), control)
    }
}

impl<T: Serialize> Encode<T> for FramedJson {
    fn encode(&self, item: &T, out: &mut Vec<u8>) -> Result<bool, BoxError> {
        self.0.write_header(out);
        Json.encode(item, out)
    }
}
