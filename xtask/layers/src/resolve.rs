//! Follows a path through imports and re-exports to the module that defines what it names.
//!
//! It goes by names alone. So it does not see a method that is called on a value, and it takes a
//! local variable for an imported item of the same name.

use crate::modules::{ModuleId, ModuleTree};

/// The module that defines the item that `path` names in `scope`. There is none if the path names a
/// module, a local variable or something in another crate.
pub(crate) fn definer(tree: &ModuleTree, scope: ModuleId, path: &[String]) -> Option<ModuleId> {
    Resolver { tree, pending: Vec::new() }.resolve(scope, path, Kind::Item)
}

/// What a name must stand for. A module and a function may share a name.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Resolves to the module itself.
    Module,
    /// Resolves to the module that defines the item.
    Item,
}

#[derive(PartialEq)]
struct Lookup<'a> {
    scope: ModuleId,
    name: &'a str,
    kind: Kind,
}

struct Resolver<'a> {
    tree: &'a ModuleTree,
    /// The lookups that are under way. Imports can lead back to one of them.
    pending: Vec<Lookup<'a>>,
}

impl<'a> Resolver<'a> {
    fn resolve(&mut self, mut scope: ModuleId, path: &'a [String], kind: Kind) -> Option<ModuleId> {
        let (last, qualifiers) = path.split_last()?;
        for name in qualifiers {
            match self.look_up(scope, name, Kind::Module) {
                Some(module) => scope = module,
                // The rest of the path is then a variant or an associated item.
                None if kind == Kind::Item => return self.look_up(scope, name, Kind::Item),
                None => return None,
            }
        }
        self.look_up(scope, last, kind)
    }

    fn look_up(&mut self, scope: ModuleId, name: &'a str, kind: Kind) -> Option<ModuleId> {
        if let Some(found) = self.look_up_own(scope, name, kind) {
            return Some(found);
        }
        let lookup = Lookup { scope, name, kind };
        if self.pending.contains(&lookup) {
            return None;
        }
        self.pending.push(lookup);
        let found = self.look_up_imported(scope, name, kind);
        self.pending.pop();
        found
    }

    fn look_up_own(&self, scope: ModuleId, name: &str, kind: Kind) -> Option<ModuleId> {
        let module = &self.tree[scope];
        match (kind, name) {
            (Kind::Module, "crate") => Some(ModuleTree::ROOT),
            (Kind::Module, "self") => Some(scope),
            (Kind::Module, "super") => module.parent,
            (Kind::Module, _) => module.children.get(name).copied(),
            (Kind::Item, _) if module.definitions.contains(name) => Some(scope),
            (Kind::Item, _) => None,
        }
    }

    fn look_up_imported(&mut self, scope: ModuleId, name: &'a str, kind: Kind) -> Option<ModuleId> {
        let module = &self.tree[scope];
        // An import by name hides what the globs have, even if it leads out of the crate.
        let mut imports = module.imports.iter().filter(|import| import.name == name).peekable();
        if imports.peek().is_some() {
            return imports.find_map(|import| self.resolve(scope, &import.path, kind));
        }
        for glob in &module.globs {
            if let Some(source) = self.resolve(scope, glob, Kind::Module)
                && let Some(found) = self.look_up(source, name, kind)
            {
                return Some(found);
            }
        }
        None
    }
}
