//! Reads a crate into a tree of modules, each with the names that it defines, imports and mentions.
//!
//! Comments, attributes and code that is only compiled for tests are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Index;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ExprLit, Ident, ImplItem, Item, ItemMod, Lit, Meta, Token, UseTree};

use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ModuleId(usize);

pub(crate) struct ModuleTree {
    modules: Vec<Module>,
}

#[derive(Default)]
pub(crate) struct Module {
    /// Its path in the crate, such as `crate::ops::map`.
    pub(crate) name: String,
    /// Relative to the workspace's root.
    pub(crate) file: PathBuf,
    pub(crate) parent: Option<ModuleId>,
    pub(crate) children: BTreeMap<String, ModuleId>,
    /// The names of its own items, other than modules.
    pub(crate) definitions: BTreeSet<String>,
    pub(crate) imports: Vec<Import>,
    /// The paths before each `::*`.
    pub(crate) globs: Vec<Vec<String>>,
    /// Every path that it imports or has in its code, in the order of the file.
    pub(crate) mentions: Vec<Mention>,
}

pub(crate) struct Import {
    pub(crate) name: String,
    pub(crate) path: Vec<String>,
}

pub(crate) struct Mention {
    pub(crate) path: Vec<String>,
    pub(crate) line: usize,
    pub(crate) is_reexport: bool,
}

impl ModuleTree {
    pub(crate) const ROOT: ModuleId = ModuleId(0);

    /// `crate_root` is the crate's `lib.rs` or `main.rs`, relative to `workspace_root`.
    pub(crate) fn load(workspace_root: &Path, crate_root: &Path) -> Result<Self> {
        let mut loader = Loader { workspace_root, modules: Vec::new() };
        let module = Module { name: "crate".into(), file: crate_root.into(), ..Module::default() };
        loader.add_file(module, dir_of(crate_root))?;
        Ok(Self { modules: loader.modules })
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = ModuleId> {
        (0..self.modules.len()).map(ModuleId)
    }

    /// The modules from the root down to `id`, both included.
    pub(crate) fn ancestry(&self, id: ModuleId) -> Vec<ModuleId> {
        let mut ancestry: Vec<_> = std::iter::successors(Some(id), |&id| self[id].parent).collect();
        ancestry.reverse();
        ancestry
    }
}

impl Index<ModuleId> for ModuleTree {
    type Output = Module;

    fn index(&self, id: ModuleId) -> &Module {
        &self.modules[id.0]
    }
}

struct Loader<'a> {
    workspace_root: &'a Path,
    modules: Vec<Module>,
}

impl Loader<'_> {
    /// Fills in `module` from its file. The files of its children are in `children_dir`.
    fn add_file(&mut self, module: Module, children_dir: &Path) -> Result<ModuleId> {
        let name = module.file.display();
        let text = fs::read_to_string(self.workspace_root.join(&module.file))
            .map_err(|error| format!("{name}: {error}"))?;
        let file = syn::parse_file(&text)
            .map_err(|error| format!("{name}:{}: {error}", error.span().start().line))?;
        self.add_items(module, &file.items, children_dir)
    }

    fn add_items(
        &mut self,
        module: Module,
        items: &[Item],
        children_dir: &Path,
    ) -> Result<ModuleId> {
        let id = ModuleId(self.modules.len());
        self.modules.push(module);
        for item in items {
            if is_test_only(attributes(item)) {
                continue;
            }
            if let Item::Mod(declaration) = item {
                let child = self.add_child(id, declaration, children_dir)?;
                self.modules[id.0].children.insert(declaration.ident.to_string(), child);
                continue;
            }
            let module = &mut self.modules[id.0];
            if let Some(name) = defined_name(item) {
                module.definitions.insert(name.to_string());
            }
            Collector { module }.visit_item(item);
        }
        Ok(id)
    }

    fn add_child(
        &mut self,
        parent: ModuleId,
        declaration: &ItemMod,
        dir: &Path,
    ) -> Result<ModuleId> {
        let Module { name: parent_name, file: parent_file, .. } = &self.modules[parent.0];
        let name = format!("{parent_name}::{}", declaration.ident);
        let child = |file| Module { name, file, parent: Some(parent), ..Module::default() };

        let own_dir = dir.join(declaration.ident.to_string());
        if let Some((_, items)) = &declaration.content {
            return self.add_items(child(parent_file.clone()), items, &own_dir);
        }
        if let Some(path) = path_attribute(&declaration.attrs) {
            let file = dir_of(parent_file).join(path);
            return self.add_file(child(file.clone()), dir_of(&file));
        }
        let mut file = own_dir.with_extension("rs");
        if !self.workspace_root.join(&file).exists() {
            file = own_dir.join("mod.rs");
        }
        self.add_file(child(file), &own_dir)
    }
}

fn dir_of(file: &Path) -> &Path {
    file.parent().expect("a file is in a directory")
}

/// Adds the imports and mentions of an item to its module. A `use` inside a function is taken to
/// hold for the whole module.
struct Collector<'a> {
    module: &'a mut Module,
}

impl Collector<'_> {
    fn mention(&mut self, segments: &[&Ident], is_reexport: bool) {
        let Some(last) = segments.last() else { return };
        let line = last.span().start().line;
        self.module.mentions.push(Mention { path: strings(segments), line, is_reexport });
    }

    fn add_use(&mut self, prefix: &[&Ident], tree: &UseTree, is_reexport: bool) {
        match tree {
            UseTree::Path(path) => {
                self.add_use(&[prefix, &[&path.ident]].concat(), &path.tree, is_reexport);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(prefix, tree, is_reexport);
                }
            }
            UseTree::Name(leaf) => self.add_import(prefix, &leaf.ident, None, is_reexport),
            UseTree::Rename(leaf) => {
                self.add_import(prefix, &leaf.ident, Some(&leaf.rename), is_reexport);
            }
            UseTree::Glob(_) => self.module.globs.push(strings(prefix)),
        }
    }

    fn add_import(
        &mut self,
        prefix: &[&Ident],
        leaf: &Ident,
        alias: Option<&Ident>,
        is_reexport: bool,
    ) {
        let mut segments = prefix.to_vec();
        if leaf != "self" {
            segments.push(leaf);
        }
        if let Some(name) = alias.or(segments.last().copied()) {
            self.module.imports.push(Import { name: name.to_string(), path: strings(&segments) });
        }
        self.mention(&segments, is_reexport);
    }

    /// A macro's input has no known syntax, so any words that are joined by `::` count as a path.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut segments = Vec::new();
        for (index, token) in tokens.iter().enumerate() {
            match token {
                TokenTree::Ident(word) => {
                    segments.push(word);
                    if !starts_with_path_separator(&tokens[index + 1..]) {
                        self.mention(&segments, false);
                        segments.clear();
                    }
                }
                TokenTree::Punct(punct) if punct.as_char() == ':' => {}
                TokenTree::Group(group) => {
                    segments.clear();
                    self.add_tokens(group.stream());
                }
                // A turbofish ends a path just after its `::`.
                _ => {
                    self.mention(&segments, false);
                    segments.clear();
                }
            }
        }
    }
}

impl Visit<'_> for Collector<'_> {
    fn visit_item(&mut self, item: &Item) {
        if !is_test_only(attributes(item)) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        let attributes = match item {
            ImplItem::Const(item) => &item.attrs[..],
            ImplItem::Fn(item) => &item.attrs,
            _ => &[],
        };
        if !is_test_only(attributes) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if item.leading_colon.is_none() {
            let is_reexport = !matches!(item.vis, syn::Visibility::Inherited);
            self.add_use(&[], &item.tree, is_reexport);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            let segments: Vec<_> = path.segments.iter().map(|segment| &segment.ident).collect();
            self.mention(&segments, false);
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }

    fn visit_attribute(&mut self, _: &Attribute) {}
}

fn strings(segments: &[&Ident]) -> Vec<String> {
    segments.iter().map(ToString::to_string).collect()
}

pub(crate) fn starts_with_path_separator(tokens: &[TokenTree]) -> bool {
    let [TokenTree::Punct(first), TokenTree::Punct(second), ..] = tokens else { return false };
    first.as_char() == ':' && second.as_char() == ':'
}

fn defined_name(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        Item::Union(item) => Some(&item.ident),
        _ => None,
    }
}

fn attributes(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Macro(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Static(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Type(item) => &item.attrs,
        Item::Union(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => &[],
    }
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| implies_test(&attribute.meta))
}

/// Whether an attribute, or a condition inside a `cfg`, holds only in tests.
fn implies_test(meta: &Meta) -> bool {
    match meta {
        Meta::Path(path) => path.is_ident("test") || path.is_ident("doctest"),
        Meta::List(list) if list.path.is_ident("cfg") || list.path.is_ident("all") => list
            .parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
            .is_ok_and(|conditions| conditions.iter().any(implies_test)),
        _ => false,
    }
}

fn path_attribute(attributes: &[Attribute]) -> Option<String> {
    for attribute in attributes {
        if let Meta::NameValue(pair) = &attribute.meta
            && pair.path.is_ident("path")
            && let Expr::Lit(ExprLit { lit: Lit::Str(path), .. }) = &pair.value
        {
            return Some(path.value());
        }
    }
    None
}
