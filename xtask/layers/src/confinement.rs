//! Keeps timely and `unsafe` in their directories.

use std::fs;
use std::path::Path;

use proc_macro2::{Ident, TokenStream, TokenTree};

use crate::error::Result;
use crate::modules::starts_with_path_separator;

const TIMELY_DIRS: &[&str] = &["dstream/src/exchange"];
const UNSAFE_DIRS: &[&str] = &["dstream/src/data", "context/connectors/kafka/src/native"];

/// Checks all files in a package's `src`. `package_dir` is relative to `root`.
pub(crate) fn violations(root: &Path, package_dir: &Path) -> Result<Vec<String>> {
    let mut violations = Vec::new();
    check_dir(root, &package_dir.join("src"), &mut violations)?;
    violations.sort();
    Ok(violations)
}

fn check_dir(root: &Path, dir: &Path, violations: &mut Vec<String>) -> Result<()> {
    for entry in fs::read_dir(root.join(dir))? {
        let entry = entry?;
        let path = dir.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            check_dir(root, &path, violations)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let tokens = fs::read_to_string(entry.path())?
                .parse()
                .map_err(|error| format!("{}: {error}", path.display()))?;
            check_file(&path, &tokens, violations);
        }
    }
    Ok(())
}

fn check_file(file: &Path, tokens: &TokenStream, violations: &mut Vec<String>) {
    let rules: [(&[&str], Pattern); 2] = [(TIMELY_DIRS, names_timely), (UNSAFE_DIRS, is_unsafe)];
    for (homes, pattern) in rules {
        if !homes.iter().any(|home| file.starts_with(home))
            && let Some(word) = find_word(tokens.clone(), pattern)
        {
            let line = word.span().start().line;
            let home = homes[0];
            violations.push(format!("{}:{line}: `{word}` belongs in {home}", file.display()));
        }
    }
}

/// Tells a confined word by its text and by the tokens after it.
type Pattern = fn(word: &str, rest: &[TokenTree]) -> bool;

fn is_unsafe(word: &str, _: &[TokenTree]) -> bool {
    word == "unsafe"
}

fn names_timely(word: &str, rest: &[TokenTree]) -> bool {
    if word != "timely" && !word.starts_with("timely_") {
        return false;
    }
    // A variable may be called so too.
    let is_renamed = matches!(rest.first(), Some(TokenTree::Ident(next)) if next == "as");
    is_renamed || starts_with_path_separator(rest)
}

/// Searches tokens rather than syntax, so that it sees inside macros and skips comments and strings.
fn find_word(tokens: TokenStream, pattern: Pattern) -> Option<Ident> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    for (index, token) in tokens.iter().enumerate() {
        match token {
            TokenTree::Ident(word) if pattern(&word.to_string(), &tokens[index + 1..]) => {
                return Some(word.clone());
            }
            TokenTree::Group(group) if let Some(word) = find_word(group.stream(), pattern) => {
                return Some(word);
            }
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::dir_with;

    #[test]
    fn timely_and_unsafe_are_named_outside_their_directories() {
        let root = dir_with(&[
            ("dstream/src/lib.rs", "//! Uses timely, and is not unsafe.\n#![deny(unsafe_code)]"),
            ("dstream/src/data/text.rs", "unsafe fn read(timely: bool) {}"),
            ("dstream/src/exchange/mesh.rs", "use timely::Config;\nunsafe impl Send for Mesh {}"),
            ("dstream/src/ops/map.rs", "fn run() {\n    call!(timely_bytes::new());\n}"),
            ("context/src/data/mod.rs", "fn run() { unsafe {} }"),
        ]);
        assert_eq!(
            violations(root.path(), Path::new("dstream")).unwrap(),
            [
                "dstream/src/exchange/mesh.rs:2: `unsafe` belongs in dstream/src/data",
                "dstream/src/ops/map.rs:2: `timely_bytes` belongs in dstream/src/exchange",
            ]
        );
        assert_eq!(
            violations(root.path(), Path::new("context")).unwrap(),
            ["context/src/data/mod.rs:1: `unsafe` belongs in dstream/src/data"]
        );
    }
}
