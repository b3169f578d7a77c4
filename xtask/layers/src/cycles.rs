//! Finds modules that import each other, directly or through others.
//!
//! Each module and its children form a level. At that level a child stands for all that is inside
//! it, and the parent only for its own items.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::modules::{ModuleId, ModuleTree};
use crate::resolve;

/// For each module of a level, the others that it uses, each with the place of one use.
type Level = BTreeMap<ModuleId, BTreeMap<ModuleId, String>>;

pub(crate) fn violations(tree: &ModuleTree) -> Vec<String> {
    let mut violations = Vec::new();
    for level in levels(tree).values() {
        // A tangle has very many cycles, so a module that has been shown in one starts no other.
        let mut shown = BTreeSet::new();
        for &start in level.keys() {
            if !shown.contains(&start)
                && let Some(cycle) = shortest_cycle(level, start)
            {
                violations.push(describe(tree, level, &cycle));
                shown.extend(cycle);
            }
        }
    }
    violations
}

/// The levels, by their parent.
fn levels(tree: &ModuleTree) -> BTreeMap<ModuleId, Level> {
    let mut levels = BTreeMap::<ModuleId, Level>::new();
    for user in tree.ids() {
        let user_ancestry = tree.ancestry(user);
        for mention in &tree[user].mentions {
            let Some(definer) = resolve::definer(tree, user, &mention.path) else { continue };
            let definer_ancestry = tree.ancestry(definer);
            // A parent that only passes on a child's item does not use it.
            if definer == user || mention.is_reexport && definer_ancestry.contains(&user) {
                continue;
            }

            let shared =
                user_ancestry.iter().zip(&definer_ancestry).take_while(|(a, b)| a == b).count();
            let parent = user_ancestry[shared - 1];
            let from = user_ancestry.get(shared).copied().unwrap_or(parent);
            let to = definer_ancestry.get(shared).copied().unwrap_or(parent);
            let uses = levels.entry(parent).or_default().entry(from).or_default();
            uses.entry(to).or_insert_with(|| {
                let file = tree[user].file.display();
                format!("{file}:{} uses `{}`", mention.line, mention.path.join("::"))
            });
        }
    }
    levels
}

/// The modules along the shortest way from `start` back to it, with `start` at both ends.
fn shortest_cycle(level: &Level, start: ModuleId) -> Option<Vec<ModuleId>> {
    let mut reached = BTreeSet::new();
    let mut ways = VecDeque::from([vec![start]]);
    while let Some(way) = ways.pop_front() {
        let Some(uses) = level.get(&way[way.len() - 1]) else { continue };
        for &next in uses.keys() {
            let longer = [&way[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if reached.insert(next) {
                ways.push_back(longer);
            }
        }
    }
    None
}

fn describe(tree: &ModuleTree, level: &Level, cycle: &[ModuleId]) -> String {
    let names: Vec<_> = cycle.iter().map(|&id| tree[id].name.as_str()).collect();
    let mut text = format!("modules form a cycle: {}", names.join(" -> "));
    for [from, to] in cycle.array_windows() {
        text += "\n  ";
        text += &level[from][to];
    }
    text
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::testing::dir_with;

    fn violations_in(files: &[(&str, &str)]) -> Vec<String> {
        let root = dir_with(files);
        violations(&ModuleTree::load(root.path(), Path::new("lib.rs")).unwrap())
    }

    /// Checks the cycles of a crate of one file, each given without `crate::`.
    #[track_caller]
    fn check(source: &str, expected: &[&str]) {
        let mut cycles = Vec::new();
        for violation in violations_in(&[("lib.rs", source)]) {
            let headline = violation.lines().next().unwrap();
            cycles.push(headline.replace("modules form a cycle: ", "").replace("crate::", ""));
        }
        assert_eq!(cycles, expected, "in {source}");
    }

    /// Checks whether `code` in module `b` counts as a use of `a`.
    #[track_caller]
    fn check_counts(code: &str, counts: bool) {
        let source = format!(
            "pub use a::A as Renamed;
             mod a {{ pub struct A(crate::b::B); pub fn a() {{}} }}
             mod b {{ pub struct B; {code} }}"
        );
        check(&source, if counts { &["a -> b -> a"] } else { &[] });
    }

    #[test]
    fn a_cycle_is_shown_with_one_import_for_each_edge() {
        let violations = violations_in(&[
            ("lib.rs", "mod a; mod b; #[path = \"elsewhere/third.rs\"] mod c;"),
            ("a.rs", "mod inner; pub struct A;"),
            ("a/inner.rs", "\nuse crate::b::B;"),
            ("b/mod.rs", "pub struct B(super::c::C);"),
            ("elsewhere/third.rs", "use crate::a::{\n    A,\n};\npub struct C(A);"),
        ]);
        let expected = "modules form a cycle: crate::a -> crate::b -> crate::c -> crate::a
  a/inner.rs:2 uses `crate::b::B`
  b/mod.rs:1 uses `super::c::C`
  elsewhere/third.rs:2 uses `crate::a::A`";
        assert_eq!(violations, [expected]);
    }

    #[test]
    fn every_way_to_name_an_item_counts() {
        for code in [
            "use crate::a::A;",
            "pub use crate::a::A;",
            "use crate::Renamed;",
            "use super::a::A as _;",
            "use crate::a::{self as other}; type T = Vec<other::A>;",
            "use crate::a::*; fn f() { A::new(); }",
            "use crate::*; impl Renamed {}",
            "fn f() { use crate::a::a; }",
            "fn f() { println!(\"{}\", [crate::a::a::<u8>()]); }",
            "macro_rules! m { () => { $crate::a::A }; }",
            "#[cfg(not(test))] use crate::a::A;",
            "#[cfg(any(test, unix))] use crate::a::A;",
        ] {
            check_counts(code, true);
        }
    }

    #[test]
    fn comments_tests_and_other_things_of_the_same_name_do_not_count() {
        for code in [
            "/// See [`crate::a::A`].\nfn f() {}",
            "#[cfg(test)] use crate::a::A;",
            "#[cfg(all(unix, test))] mod tests { use crate::a::A; }",
            "#[test] fn t() { crate::a::a(); }",
            "impl B { #[cfg(test)] fn f(_: crate::a::A) {} }",
            "use crate::a::*; use std::A; fn f(_: A) {}",
            "use crate::a::*; struct A; fn f(_: A) {}",
            "use crate::*; fn f(a: u8) -> u8 { a }",
            "use ::a::A;",
        ] {
            check_counts(code, false);
        }
    }

    #[test]
    fn a_child_may_use_its_parents_items_only_if_the_parent_does_not_use_it() {
        let child = "mod child { pub struct C(super::P); } pub use child::C;";
        check(&format!("{child} struct P;"), &[]);
        check(&format!("{child} struct P(C);"), &["crate -> child -> crate"]);
        check(
            &format!("{child} struct P(via::V); mod via {{ pub struct V(crate::C); }}"),
            &["crate -> via -> child -> crate"],
        );
    }

    #[test]
    fn a_reexport_is_not_the_parents_own_item() {
        check(
            "mod a { pub struct A; } mod b { pub struct B(crate::A); } pub use a::*; struct P(b::B);",
            &[],
        );
    }

    #[test]
    fn each_level_is_checked_and_a_child_stands_for_all_inside_it() {
        check(
            "mod outer { mod a { pub struct A(super::b::B); } mod b { pub struct B(super::a::A); } }",
            &["outer::a -> outer::b -> outer::a"],
        );
        check(
            "mod a { pub mod x { pub struct X; } mod y { use crate::b::B; } }
             mod b { pub struct B(crate::a::x::X); }",
            &["a -> b -> a"],
        );
    }

    #[test]
    fn imports_that_lead_back_to_themselves_resolve() {
        check(
            "mod a { pub use crate::b::*; fn f(_: Other) {} } mod b { pub use crate::a::*; }",
            &[],
        );
        check(
            "mod run { pub fn run() { crate::help() } } use run::run; fn help() {}",
            &["crate -> run -> crate"],
        );
    }
}
