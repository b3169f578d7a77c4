//! Which crate may depend on which.

use std::collections::BTreeMap;
use std::path::Path;

use crate::workspace::Workspace;

/// The lowest layer comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layer {
    Clock,
    Timer,
    Dstream,
    Scheduler,
    Rig,
    Formats,
    Connector,
    Context,
    Examples,
    Tool,
}

impl Layer {
    fn of(dir: &Path) -> Option<Self> {
        match dir.to_str()?.split('/').collect::<Vec<_>>()[..] {
            ["clock"] => Some(Self::Clock),
            ["timer"] => Some(Self::Timer),
            ["dstream"] => Some(Self::Dstream),
            ["scheduler"] => Some(Self::Scheduler),
            ["context", "connectors", "rig"] => Some(Self::Rig),
            ["context", "connectors", "formats" | "avro"] => Some(Self::Formats),
            ["context", "connectors", _] => Some(Self::Connector),
            ["context"] => Some(Self::Context),
            ["examples"] => Some(Self::Examples),
            ["xtask", ..] => Some(Self::Tool),
            _ => None,
        }
    }

    fn may_depend_on(self, other: Self) -> bool {
        match self {
            // A connector gets no more than a user's own `Source` or `Sink` would.
            Self::Rig => matches!(other, Self::Clock | Self::Dstream),
            Self::Formats => matches!(other, Self::Clock | Self::Dstream | Self::Rig),
            Self::Connector => {
                matches!(other, Self::Clock | Self::Dstream | Self::Rig | Self::Formats)
            }
            _ => other < self,
        }
    }
}

pub(crate) fn violations(workspace: &Workspace) -> Vec<String> {
    let mut violations = Vec::new();
    let mut layers = BTreeMap::new();
    for package in &workspace.packages {
        if let Some(layer) = Layer::of(workspace.dir_of(package)) {
            layers.insert(&package.name, layer);
        } else {
            violations.push(format!("{} is in no layer", package.name));
        }
    }

    for package in &workspace.packages {
        let Some(&layer) = layers.get(&package.name) else { continue };
        for dependency in &package.dependencies {
            let is_allowed = match layers.get(&dependency.name) {
                Some(&other) => layer.may_depend_on(other),
                None if dependency.name.starts_with("timely") => layer == Layer::Dstream,
                None => true,
            };
            if !is_allowed {
                violations.push(format!("{} must not depend on {}", package.name, dependency.name));
            }
        }
    }
    violations
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::{Dependency, Package};

    const DIRS: [&str; 11] = [
        "clock",
        "timer",
        "dstream",
        "scheduler",
        "context/connectors/formats",
        "context/connectors/files",
        "context/connectors/kafka",
        "context",
        "examples",
        "xtask",
        "xtask/bench",
    ];

    /// A package is named after the last part of its directory.
    fn package(dir: &str) -> Package {
        Package {
            name: dir.rsplit('/').next().unwrap().to_owned(),
            manifest_path: Path::new("/root").join(dir).join("Cargo.toml"),
            dependencies: Vec::new(),
            targets: Vec::new(),
        }
    }

    fn violations_with_dependency(from: &str, on: &str) -> Vec<String> {
        let mut packages = Vec::from(DIRS.map(package));
        let dependent = packages.iter_mut().find(|package| package.name == from).unwrap();
        dependent.dependencies.push(Dependency { name: on.to_owned() });
        violations(&Workspace { root: "/root".into(), packages })
    }

    #[test]
    fn a_downward_dependency_is_allowed() {
        for (from, on) in [
            ("timer", "clock"),
            ("timer", "serde"),
            ("dstream", "timely"),
            ("files", "formats"),
            ("files", "dstream"),
            ("context", "kafka"),
            ("bench", "context"),
        ] {
            assert_eq!(violations_with_dependency(from, on), [""; 0]);
        }
    }

    #[test]
    fn any_other_dependency_is_named() {
        for (from, on) in [
            ("timer", "context"),
            ("scheduler", "timely"),
            ("scheduler", "timely_bytes"),
            ("scheduler", "formats"),
            ("formats", "files"),
            ("files", "timer"),
            ("files", "scheduler"),
            ("files", "context"),
            ("kafka", "files"),
            ("xtask", "bench"),
        ] {
            let expected = format!("{from} must not depend on {on}");
            assert_eq!(violations_with_dependency(from, on), [expected]);
        }
    }

    #[test]
    fn a_crate_in_an_unknown_place_is_named() {
        let workspace = Workspace { root: "/root".into(), packages: vec![package("stray")] };
        assert_eq!(violations(&workspace), ["stray is in no layer"]);
    }
}
