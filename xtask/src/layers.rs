//! Checks that every dependency between our crates points downward.

use crate::error::Result;

/// A crate may depend only on those before it.
const LAYERS: [&str; 13] = [
    "microbeat-clock",
    "microbeat-timer",
    "microbeat-dstream",
    "microbeat-formats",
    "microbeat-files",
    "microbeat-live",
    "microbeat-kafka",
    "microbeat-scheduler",
    "microbeat",
    "microbeat-examples",
    "xtask",
    "xtask-bench",
    "xtask-conformance",
];

fn violations(metadata: &serde_json::Value) -> Vec<String> {
    let (layer, mut found) =
        (|name: &serde_json::Value| LAYERS.iter().position(|layer| name == layer), Vec::new());
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let (name, own) = (&package["name"], layer(&package["name"]));
        found.extend(own.is_none().then(|| format!("{name} is in no layer")));
        for dependency in package["dependencies"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|dependency| &dependency["name"])
        {
            let is_upward = layer(dependency).is_some_and(|other| Some(other) >= own);
            if is_upward || dependency == "timely" && name != "microbeat-dstream" {
                found.push(format!("{name} must not depend on {dependency}"));
            }
        }
    }
    found
}

pub(crate) fn check() -> Result {
    match &violations(&crate::process::metadata()?)[..] {
        [] => Ok(()),
        found => Err(found.join("\n").into()),
    }
}

#[test]
fn the_workspace_is_layered() {
    assert_eq!(violations(&crate::process::metadata().unwrap()), [""; 0]);
}

#[test]
fn an_upward_dependency_is_named() {
    let package = serde_json::json!({"name": "microbeat-timer", "dependencies": [{"name": "microbeat-clock"}, {"name": "microbeat"}]});
    assert_eq!(
        violations(&serde_json::json!({ "packages": [package] })),
        [r#""microbeat-timer" must not depend on "microbeat""#]
    );
}
