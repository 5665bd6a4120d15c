//! The crate's modules import one another in one direction only, and its core names no neighbour.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each may use those before it. So only `run` can use `config`, and all the rest see only a `Plan`.
const ORDER: &str = "error text ranks names data report parts recipe methods envs layers plan world \
    session folder agent opponents rollout trainer eval config run lib";

/// Each source file by its path within `src`, without its comments and its tests.
fn sources() -> BTreeMap<PathBuf, String> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut all = BTreeMap::new();
    let mut paths = vec![src.clone()];
    while let Some(path) = paths.pop() {
        if let Ok(entries) = fs::read_dir(&path) {
            paths.extend(entries.map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|end| end == "rs") && !path.ends_with("testing.rs") {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            let code = lines.filter(|line| !line.trim_start().starts_with("//"));
            all.insert(path.strip_prefix(&src).unwrap().into(), Vec::from_iter(code).join("\n"));
        }
    }
    all
}

/// The names that follow each `prefix` in `code`.
fn after<'a>(code: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    code.split(prefix)
        .skip(1)
        .map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap())
}

#[test]
fn no_module_imports_from_a_later_one() {
    let place = |name: &str| ORDER.split(' ').position(|module| module == name).expect(name);
    for (path, code) in sources() {
        let own = place(path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs"));
        for name in after(&code, "crate::") {
            assert!(place(name) <= own, "{} uses crate::{name}", path.display());
        }
    }
}

#[test]
fn no_files_of_one_module_import_each_other_in_a_circle() {
    let all = sources();
    let siblings = |(path, code): (&PathBuf, &String)| {
        let named = after(code, "super::").map(|name| path.with_file_name(format!("{name}.rs")));
        (path.clone(), BTreeSet::from_iter(named.filter(|other| all.contains_key(other))))
    };
    let mut left = BTreeMap::from_iter(all.iter().map(siblings));
    while let Some(free) =
        left.keys().find(|path| left[*path].iter().all(|used| !left.contains_key(used)))
    {
        left.remove(&free.clone());
    }
    assert!(left.is_empty(), "{:?}", left.keys());
}

#[test]
fn the_neighbours_import_only_public_items_and_no_other_file_names_one() {
    const REGISTRY: [&str; 6] = ["BuiltinMethod", "Parts", "grpo", "Section", "Form", "Result"];
    const NEIGHBOURS: [&str; 8] = [
        "a-mem",
        "memento",
        "graph-memory",
        "\"sge",
        "\"rema\"",
        "stepagent",
        "metacure",
        "sac-glam",
    ];
    let all = sources();
    let words = |code: &str| -> Vec<String> {
        code.split(|c: char| !c.is_alphanumeric() && c != '_').map(String::from).collect()
    };
    let exports =
        ["lib.rs", "parts/mod.rs", "recipe/mod.rs"].map(|file| all[Path::new(file)].split(';'));
    let public = Vec::from_iter(
        exports.into_iter().flatten().filter(|item| item.contains("pub use")).flat_map(words),
    );
    for (path, code) in &all {
        if !path.starts_with("methods/extra") {
            let named = NEIGHBOURS.iter().find(|name| code.contains(*name));
            assert_eq!(named, None, "{}", path.display());
            continue;
        }
        for import in code.split("use crate::").skip(1).map(|rest| rest.split(';').next().unwrap())
        {
            for item in
                words(import.rsplit("::").next().unwrap()).iter().filter(|item| !item.is_empty())
            {
                let is_public =
                    public.contains(item) || item == "Recipe" || REGISTRY.contains(&item.as_str());
                assert!(is_public, "{} uses {item}", path.display());
            }
        }
    }
}
