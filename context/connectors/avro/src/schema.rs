use serde::{Deserialize, Serialize};
use serde_avro_fast::schema::SchemaMut;

use crate::error::{Error, Result};
use crate::node::Node;
use crate::{de, ser};

/// An Avro schema.
pub struct Schema {
    /// The first is the root.
    nodes: Vec<Node>,
}

impl Schema {
    /// Parses a schema, which may use the named types that `references` define.
    pub fn parse(json: &str, references: &[String]) -> Result<Self> {
        let parsed = SchemaMut::from_schemata(json, references).map_err(Error::new)?;
        Ok(Self { nodes: parsed.nodes().iter().map(Node::from).collect() })
    }

    /// Reads one record that was written with this schema, and that fills `bytes`.
    pub fn read<'de, T: Deserialize<'de>>(&self, bytes: &'de [u8]) -> Result<T> {
        de::read(&self.nodes, bytes)
    }

    /// Appends one record to `out`, which is left as it was if the record does not fit the schema.
    pub fn write<T: Serialize + ?Sized>(&self, record: &T, out: &mut Vec<u8>) -> Result {
        let start = out.len();
        ser::write(&self.nodes, record, out).inspect_err(|_| out.truncate(start))
    }
}
