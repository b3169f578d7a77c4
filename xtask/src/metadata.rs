//! The workspace's packages, as `cargo metadata` describes them.

use std::path::PathBuf;

use serde_json::Value;

use crate::error::Result;
use crate::process::metadata;

pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) is_published: bool,
    pub(crate) features: Vec<String>,
    pub(crate) programs: Vec<Program>,
}

/// A binary, or a file in a package's `examples` directory.
pub(crate) struct Program {
    pub(crate) name: String,
    pub(crate) is_binary: bool,
    pub(crate) source: PathBuf,
    pub(crate) required_features: Vec<String>,
}

// The JSON is taken apart by hand because serde's derive would delay the first `cargo xtask`.
pub(crate) fn packages() -> Result<Vec<Package>> {
    Ok(array(&metadata()?["packages"]).iter().map(package).collect())
}

fn package(json: &Value) -> Package {
    let features = match json["features"].as_object() {
        Some(features) => features.keys().cloned().collect(),
        None => Vec::new(),
    };
    Package {
        name: string(&json["name"]),
        is_published: json["publish"].is_null(),
        features,
        programs: array(&json["targets"]).iter().filter_map(program).collect(),
    }
}

fn program(target: &Value) -> Option<Program> {
    let is_binary = match target["kind"][0].as_str()? {
        "bin" => true,
        "example" => false,
        _ => return None,
    };
    Some(Program {
        name: string(&target["name"]),
        is_binary,
        source: string(&target["src_path"]).into(),
        required_features: array(&target["required-features"]).iter().map(string).collect(),
    })
}

fn array(json: &Value) -> &[Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}

fn string(json: &Value) -> String {
    json.as_str().unwrap_or_default().to_owned()
}
