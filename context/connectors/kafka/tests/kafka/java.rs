//! Runs the programs in `java`, for what only Kafka's and Avro's own libraries can do or vouch for.

use std::process::{Command, Stdio};

use serde_json::Value;

use crate::broker::{await_full_replication, brokers, setting};

fn run(jars: &str, class: &str, args: &[&str]) -> String {
    let source = format!("{}/tests/kafka/java/{class}.java", env!("CARGO_MANIFEST_DIR"));
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-cp", &format!("{}/*", setting(jars)), &source]);
    let output = java.args(args).stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn administer(args: &[&str]) {
    run("KAFKA_JARS", "Administer", &[&[&*brokers()], args].concat());
    await_full_replication();
}

/// A record in Avro's JSON form.
pub(crate) fn read_avro(schema: &str, bytes: &[u8]) -> Value {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    serde_json::from_str(&run("AVRO_JARS", "Transcode", &["read", schema, &hex])).unwrap()
}

pub(crate) fn write_avro(schema: &str, record: &Value) -> Vec<u8> {
    let hex = run("AVRO_JARS", "Transcode", &["write", schema, &record.to_string()]);
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}
