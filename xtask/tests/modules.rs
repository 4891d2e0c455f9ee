//! Imports point one way: no module is in a cycle, in any crate that is shipped, and the parts of
//! `fence-user` import each other only as docs/architecture.md draws them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};

const CRATES: [&str; 7] = [
    "fence-common",
    "fence-ebpf",
    "fence-user",
    "fence-user/crates/core",
    "fence-user/crates/helper",
    "fence-user/crates/sys",
    "fence-user/crates/wire",
];

/// Each top-level module of `fence-user`, and the others that it may import. Any may import [`SHARED`].
#[rustfmt::skip]
const ARROWS: [(&str, &[&str]); 15] = [
    ("cli", &["action", "demo", "held", "session", "report", "net", "sandbox", "record", "policy_files", "terminal"]),
    ("action", &["session", "report", "record"]),
    ("demo", &["net", "report"]),
    ("session", &["held", "report", "net", "sandbox", "record", "policy_files", "terminal"]),
    ("report", &["held"]),
    ("held", &[]),
    ("net", &[]),
    ("sandbox", &["held", "git_index", "terminal"]),
    ("git_index", &[]),
    ("record", &[]),
    ("policy_files", &[]),
    ("terminal", &[]),
    ("git", &[]),
    ("os", &[]),
    ("run_id", &[]),
];
const SHARED: [&str; 3] = ["git", "os", "run_id"];

/// A module's path below its crate's root.
type Module = Vec<String>;

/// The paths that one file names, outside its tests.
#[derive(Default)]
struct Paths(Vec<Vec<String>>);

impl Paths {
    fn add_tree(&mut self, mut prefix: Vec<String>, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                self.add_tree(prefix, &path.tree);
            }
            syn::UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_tree(prefix.clone(), tree);
                }
            }
            syn::UseTree::Name(syn::UseName { ident })
            | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                self.0.push([prefix, vec![ident.to_string()]].concat());
            }
            syn::UseTree::Glob(_) => self.0.push(prefix),
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_tree(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.0.push(
                path.segments
                    .iter()
                    .map(|segment| segment.ident.to_string())
                    .collect(),
            );
        }
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// Reads `module` and the modules that it declares, but for those of tests.
fn read(source: &Path, module: Module, found: &mut BTreeMap<Module, Paths>) {
    let base = source.join(module.join("/"));
    let candidates = [
        base.join("lib.rs"),
        base.join("main.rs"),
        base.join("mod.rs"),
        base.with_extension("rs"),
    ];
    let file = candidates.iter().find(|file| file.exists()).unwrap();
    let syntax = syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap();
    let is_test = |attribute: &syn::Attribute| {
        attribute
            .meta
            .require_list()
            .is_ok_and(|list| list.tokens.to_string() == "test")
    };
    for item in &syntax.items {
        if let syn::Item::Mod(child) = item
            && child.content.is_none()
            && !child.attrs.iter().any(is_test)
        {
            read(
                source,
                [module.clone(), vec![child.ident.to_string()]].concat(),
                found,
            );
        }
    }
    let mut paths = Paths::default();
    paths.visit_file(&syntax);
    found.insert(module, paths);
}

/// For each module, the others that it names. Naming an item of a directory counts as naming that
/// directory's `mod.rs`, which in turn names the file that the item is from.
fn imports(source: &Path) -> BTreeMap<Module, BTreeSet<Module>> {
    let mut files = BTreeMap::new();
    read(source, Module::new(), &mut files);
    let resolve = |from: &Module, path: &[String]| {
        let mut module = from.clone();
        for segment in path {
            match segment.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ if files.contains_key(&[&module[..], std::slice::from_ref(segment)].concat()) => {
                    module.push(segment.clone())
                }
                _ => break,
            }
        }
        (module != *from).then_some(module)
    };
    let named = |(from, paths): (&Module, &Paths)| {
        (
            from.clone(),
            paths
                .0
                .iter()
                .filter_map(|path| resolve(from, path))
                .collect(),
        )
    };
    files.iter().map(named).collect()
}

/// The modules that are in a cycle or lead to one.
fn unordered(mut graph: BTreeMap<Module, BTreeSet<Module>>) -> BTreeMap<Module, BTreeSet<Module>> {
    while let Some(leaf) = graph
        .iter()
        .find(|(_, uses)| uses.is_empty())
        .map(|(leaf, _)| leaf.clone())
    {
        graph.remove(&leaf);
        for uses in graph.values_mut() {
            uses.remove(&leaf);
        }
    }
    graph
}

#[test]
fn no_file_and_no_directory_is_in_an_import_cycle() {
    for name in CRATES {
        let files = imports(
            &Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("..")
                .join(name)
                .join("src"),
        );
        assert!(
            files.values().any(|uses| !uses.is_empty()),
            "found no import in {name}"
        );
        let mut directories = BTreeMap::<Module, BTreeSet<Module>>::new();
        for (from, uses) in &files {
            let top = |module: &Module| Module::from_iter(module.first().cloned());
            let others = uses.iter().map(top).filter(|other| *other != top(from));
            directories.entry(top(from)).or_default().extend(others);
        }
        assert_eq!(unordered(files), BTreeMap::new(), "{name}");
        assert_eq!(unordered(directories), BTreeMap::new(), "{name}");
    }
}

/// Every import in `fence-user`, as the paths of the importing and the imported module.
fn imports_of_fence_user() -> Vec<(Module, Module)> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fence-user/src");
    let mut pairs = Vec::new();
    for (from, uses) in imports(&source) {
        pairs.extend(uses.into_iter().map(|to| (from.clone(), to)));
    }
    pairs
}

fn is_within(module: &Module, directory: &[&str]) -> bool {
    module.iter().take(directory.len()).eq(directory)
}

#[test]
fn the_parts_of_fence_import_each_other_only_along_the_arrows() {
    let allowed = BTreeMap::from(ARROWS);
    let mut wrong = Vec::new();
    for (from, to) in imports_of_fence_user() {
        // The crate's root declares every part.
        let (Some(importer), Some(imported)) = (from.first(), to.first()) else {
            continue;
        };
        let Some(arrows) = allowed.get(importer.as_str()) else {
            panic!("add `{importer}` to ARROWS");
        };
        let name = imported.as_str();
        if imported != importer && !SHARED.contains(&name) && !arrows.contains(&name) {
            wrong.push(format!("{} imports {}", from.join("::"), to.join("::")));
        }
    }
    assert_eq!(wrong, Vec::<String>::new());
}

#[test]
fn only_the_entry_point_imports_what_runs_in_the_jail() {
    let inside = ["sandbox", "inside"];
    let mut importers = BTreeSet::new();
    for (from, to) in imports_of_fence_user() {
        if is_within(&to, &inside) && !is_within(&from, &inside) {
            importers.insert(from.join("::"));
        }
    }
    assert_eq!(importers, BTreeSet::from(["cli".into()]));
}

#[test]
fn what_runs_in_the_jail_imports_only_helpers_for_git_and_the_system() {
    let inside = ["sandbox", "inside"];
    let mut imported = BTreeSet::new();
    for (from, to) in imports_of_fence_user() {
        if is_within(&from, &inside) && !is_within(&to, &inside) {
            imported.extend(to.first().cloned());
        }
    }
    let expected = ["git", "git_index", "os", "terminal"];
    assert_eq!(imported, BTreeSet::from(expected.map(String::from)));
}

#[test]
fn the_planner_imports_no_part_whose_job_is_to_change_files() {
    let writers = [
        ["sandbox", "prepare"],
        ["sandbox", "review"],
        ["sandbox", "git_guard"],
        ["git_index", "private_index"],
        ["os", "owner"],
    ];
    let imports = imports_of_fence_user();
    for writer in writers {
        let of_writer = imports.iter().filter(|(_, to)| is_within(to, &writer));
        let mut importers = Vec::from_iter(of_writer.map(|(from, _)| from.clone()));
        assert!(!importers.is_empty(), "nothing imports {writer:?}");
        importers.retain(|from| is_within(from, &["sandbox", "plan"]));
        assert_eq!(importers, Vec::<Module>::new(), "{writer:?}");
    }
}
