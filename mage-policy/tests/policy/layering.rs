//! The crate's modules import one another in one direction only, at every depth.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each top-level module may use those before it.
const ORDER: &str =
    "error policy peers device settings model files text kernels module optimiser engine api";

/// A module's path from the crate's root.
type Module = Vec<String>;
type Graph = BTreeMap<Module, BTreeSet<Module>>;

/// Adds the code of each file in `dir`, less its comments and tests, under its module.
fn read_modules(dir: &Path, parent: &[String], all: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let is_parent = name == "mod" || name == "lib";
        let module = if is_parent { parent.to_vec() } else { [parent, &[name.into()]].concat() };
        if path.is_dir() {
            read_modules(&path, &module, all);
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        // An indented `use super` is an inline module's, and names its own file.
        let counts =
            |line: &&str| !line.trim_start().starts_with("//") && !line.contains("  use super");
        let code = text.split("#[cfg(test)]").next().unwrap().lines().filter(counts);
        all.insert(module, code.collect::<Vec<_>>().join(" ").replace("pub(in crate::", ""));
    }
}

/// Every path in `code` that has a `::`. The braces of a `use` give one for each item.
fn paths(code: &str) -> Vec<Module> {
    let spaced = code.replace('{', " { ").replace('}', " } ");
    let mut prefixes = vec![String::new()];
    let mut previous = String::new();
    let mut found = Vec::new();
    let words = spaced.split(|c: char| !c.is_alphanumeric() && !"_:{}".contains(c));
    for word in words.filter(|word| !word.is_empty()) {
        match word {
            "{" => prefixes.push(if previous.ends_with("::") {
                previous.clone()
            } else {
                String::new()
            }),
            "}" => prefixes.truncate(prefixes.len().max(2) - 1),
            _ => previous = format!("{}{word}", prefixes[prefixes.len() - 1]),
        }
        if previous.contains("::") && !previous.ends_with("::") {
            found.push(previous.split("::").map(String::from).collect());
        }
    }
    found
}

/// An import is an edge between the two modules at which its ends part: two siblings, or a parent's
/// own file and one of its children.
fn imports(modules: &BTreeMap<Module, String>) -> Graph {
    let mut graph = Graph::new();
    for (from, code) in modules {
        for path in paths(code) {
            let mut to = from.clone();
            for segment in path {
                match segment.as_str() {
                    "crate" => to.clear(),
                    "super" => drop(to.pop()),
                    "self" => {}
                    _ => to.push(segment),
                }
            }
            while !modules.contains_key(&to) {
                to.pop();
            }
            let depth = 1 + from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let [from, to] = [from, &to].map(|path| path[..depth.min(path.len())].to_vec());
            graph.entry(from.clone()).or_default().extend((from != to).then_some(to));
        }
    }
    graph
}

/// The modules that can reach themselves.
fn on_cycles(graph: &Graph) -> Vec<String> {
    let is_on_cycle = |start: &&Module| {
        let mut reached = BTreeSet::new();
        let mut waiting = Vec::from_iter(&graph[*start]);
        while let Some(module) = waiting.pop() {
            if reached.insert(module) {
                waiting.extend(graph.get(module).into_iter().flatten());
            }
        }
        reached.contains(start)
    };
    graph.keys().filter(is_on_cycle).map(|module| module.join("::")).collect()
}

fn crate_imports() -> Graph {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    imports(&modules)
}

#[test]
fn no_top_level_module_imports_from_a_later_one() {
    let place = |name: &str| ORDER.split(' ').position(|listed| listed == name).expect(name);
    for (from, used) in crate_imports().iter().filter(|(from, _)| from.len() == 1) {
        for to in used.iter().filter(|to| to.len() == 1) {
            assert!(place(&to[0]) < place(&from[0]), "{from:?} uses {to:?}");
        }
    }
}

#[test]
fn no_modules_import_one_another_in_a_cycle() {
    assert_eq!(on_cycles(&crate_imports()), [""; 0]);
}

#[test]
fn cycles_are_found_among_siblings_and_through_a_parent() {
    let files = [
        ("", "use self::a::Top;"),
        ("a", "fn f() { b::g() }"),
        ("a b", "use super::Top;"),
        ("a c", "use crate::a::{Top, d::{e::X, Y}};"),
        ("a d", ""),
        ("a d e", "use super::super::c::Z;"),
        ("a f", "use super::{b, c};"),
    ];
    let module = |path: &str| path.split_whitespace().map(String::from).collect();
    let modules = files.map(|(path, code)| (module(path), code.into())).into();
    assert_eq!(on_cycles(&imports(&modules)), ["a", "a::b", "a::c", "a::d"]);
}
