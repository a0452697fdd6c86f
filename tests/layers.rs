//! The shape of the tree that docs/architecture.md describes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};

/// Each may import those after it.
const LAYERS: [&str; 9] =
    ["abi", "ep", "object", "info", "transport", "device", "ffi", "proto", "base"];

type Module = Vec<String>;

#[derive(Default)]
struct Source {
    module: Module,
    /// The absolute paths that it names within the crate.
    imports: BTreeSet<Module>,
    has_unsafe: bool,
}

impl Source {
    fn import(&mut self, path: &[String]) {
        let mut absolute = match path[0].as_str() {
            "crate" | "super" | "self" => self.module.clone(),
            _ => return,
        };
        for segment in path {
            match segment.as_str() {
                "crate" => absolute.clear(),
                "super" => drop(absolute.pop()),
                "self" => {}
                name => absolute.push(name.into()),
            }
        }
        self.imports.insert(absolute);
    }

    fn import_tree(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.import_tree(&with(&path.ident), &path.tree),
            syn::UseTree::Name(name) => self.import(&with(&name.ident)),
            syn::UseTree::Rename(rename) => self.import(&with(&rename.ident)),
            syn::UseTree::Glob(_) => self.import(prefix),
            syn::UseTree::Group(group) => {
                group.items.iter().for_each(|tree| self.import_tree(prefix, tree));
            }
        }
    }
}

impl Visit<'_> for Source {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.import(&path.segments.iter().map(|it| it.ident.to_string()).collect::<Module>());
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.module.push(item.ident.to_string());
        visit::visit_item_mod(self, item);
        self.module.pop();
    }
}

fn sources(folder: &Path, module: &[String], found: &mut Vec<Source>) {
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let module = if name == "mod" { module.to_vec() } else { [module, &[name]].concat() };
        if path.is_dir() {
            sources(&path, &module, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let mut code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            let has_unsafe = code.any(|line| line.contains("unsafe "));
            let mut source = Source { module, has_unsafe, ..Source::default() };
            source.visit_file(&syn::parse_file(&text).unwrap());
            found.push(source);
        }
    }
}

fn tree() -> Vec<Source> {
    let mut found = Vec::new();
    sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut found);
    found.retain(|source| source.module != ["lib"]);
    found
}

fn layer(module: &Module) -> Option<usize> {
    LAYERS.iter().position(|layer| module.first().is_some_and(|first| first == layer))
}

#[test]
fn imports_point_down() {
    let mut upward = Vec::new();
    for source in tree() {
        let own = layer(&source.module).expect("every module is in one of the layers");
        let above = source.imports.iter().filter(|path| layer(path).is_some_and(|it| it < own));
        upward.extend(
            above.map(|path| format!("{} -> {}", source.module.join("::"), path.join("::"))),
        );
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn the_logic_layers_have_no_unsafe_code() {
    let safe = |source: &Source| ["ep", "info", "transport", "proto"].contains(&&*source.module[0]);
    let offending = tree().into_iter().filter(|source| safe(source) && source.has_unsafe);
    assert_eq!(offending.map(|source| source.module.join("::")).collect::<Vec<_>>(), [""; 0]);
}

/// For each module of `abi` and `ep`, the siblings that it or its children import.
fn sibling_imports() -> BTreeMap<String, BTreeSet<String>> {
    let mut graph = BTreeMap::<_, BTreeSet<_>>::new();
    for source in tree().iter().filter(|source| ["abi", "ep"].contains(&&*source.module[0])) {
        for path in &source.imports {
            let shared =
                source.module.iter().zip(path).take_while(|(ours, theirs)| ours == theirs).count();
            if shared > 0 && shared < source.module.len().min(path.len()) {
                let name = |module: &Module| module[..=shared].join("::");
                graph.entry(name(&source.module)).or_default().insert(name(path));
            }
        }
    }
    graph
}

#[test]
fn the_endpoint_types_do_not_import_each_other() {
    let (graph, types) = (sibling_imports(), ["ep::msg", "ep::dgram", "ep::rdm"]);
    for kind in types {
        assert!(
            !types.iter().any(|other| graph[kind].contains(*other)),
            "{kind}: {:?}",
            graph[kind]
        );
    }
}

#[test]
fn abi_and_ep_have_no_import_cycle() {
    let mut graph = sibling_imports();
    // Whatever imports nothing that is left, or is imported by nothing that is, is on no cycle.
    loop {
        let left = graph.clone();
        graph.retain(|module, imports| {
            imports.retain(|other| left.contains_key(other));
            !imports.is_empty() && left.values().any(|imports| imports.contains(module))
        });
        if graph == left {
            break;
        }
    }
    assert!(graph.is_empty(), "{graph:#?}");
}
