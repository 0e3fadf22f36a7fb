//! Reads the sources, and fails on an import against the order of the folders or on an import cycle between files.
//!
//! An import is a `use` or a path in the code, followed through re-exports to the file that defines the item. Comments
//! and `#[cfg(test)]` modules do not count. Method calls name no path, so they are not seen.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Each may use only those before it.
const LIBRARY_ORDER: &[&str] = &[
    "sync",
    "prefetch",
    "row",
    "column",
    "arena",
    "memory",
    "disk",
    "codec",
    "checkpoint",
    "store",
    "dataset",
    "levels",
    "internals",
];
const STORE_ORDER: &[&str] = &[
    "types", "policy", "curve", "block", "flight", "catalog", "evict", "restart", "group", "write", "read", "report",
    "api",
];

/// Folders of mutually recursive public types. Each counts as one file in the search for cycles.
const RECURSIVE_TYPES: &[&str] = &[
    // A struct `DataType` holds a `Schema`, whose fields have `DataType`s. Building a schema returns a `RowError`,
    // which can hold schemas.
    "row/types/",
    // A `Row` has `Cell`s, which are read as a `Row`, `Array`, `Map` or `Value`, each of which has `Cell`s again.
    "row/view/",
];

#[test]
fn the_library_imports_in_folder_order() {
    assert_none(Crate::read("src").order_violations("", LIBRARY_ORDER));
}

#[test]
fn the_store_imports_in_folder_order() {
    assert_none(Crate::read("src").order_violations("store/", STORE_ORDER));
}

#[test]
fn the_store_has_no_import_cycle() {
    assert_none(Crate::read("src").cycles("store/", &[]));
}

#[test]
fn datasets_and_rows_have_no_import_cycle() {
    let library = Crate::read("src");
    assert_none(library.cycles("dataset/", &[]));
    assert_none(library.cycles("row/", RECURSIVE_TYPES));
}

#[test]
fn the_command_has_no_import_cycle() {
    assert_none(Crate::read("crates/cli/src").cycles("", &[]));
}

#[test]
fn the_datafusion_adapter_imports_in_folder_order_and_has_no_cycle() {
    let adapter = Crate::read("crates/datafusion/src");
    assert_none(adapter.order_violations("", &["runtime", "pool", "lineage", "segment", "read", "provider"]));
    assert_none(adapter.cycles("", &[]));
}

#[test]
fn the_spark_library_has_no_import_cycle() {
    assert_none(Crate::read("crates/spark/src").cycles("", &[]));
}

#[test]
fn the_python_package_imports_in_folder_order_and_has_no_cycle() {
    let package = Crate::read("crates/python/src");
    assert_none(package.order_violations("", &["base", "columns", "table", "api"]));
    assert_none(package.cycles("", &[]));
}

#[track_caller]
fn assert_none(problems: Vec<String>) {
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}

/// A crate whose `s/high/b.rs` imports `s/low/a.rs`, which holds `code`.
fn sample(code: &str) -> Crate {
    Crate::parse([
        ("lib.rs", "mod s; pub use s::Renamed;"),
        ("s/mod.rs", "mod high; mod low; pub use high::{B as Renamed, *};"),
        ("s/high/mod.rs", "pub(super) mod b; pub use b::B;"),
        ("s/high/b.rs", "use crate::s::low::A; pub struct B;"),
        ("s/low/mod.rs", "mod a; pub use a::A; #[cfg(test)] mod tests;"),
        ("s/low/tests.rs", "use crate::Renamed;"),
        ("s/low/a.rs", code),
    ])
}

#[test]
fn every_way_to_import_is_caught() {
    for code in [
        "use crate::s::high::b::B;",
        "use crate::Renamed;",
        "use crate::s::B;",
        "use super::{super::{high::{B as C}}};",
        "use crate::*; fn f(_: Renamed) {}",
        "use crate::s::{self}; fn f(_: s::Renamed) {}",
        "fn f<'a>(_: &'a u8) { let _ = ('\"', '\\'', \"//\", crate::s::high::b::B); }",
        "fn f() { super::super::high::B::new() }",
        "mod inner { use super::super::super::Renamed; }",
        "#[cfg(test)] mod tests { fn f() { '}'; } } #[cfg(not(test))] mod real { use crate::Renamed; }",
    ] {
        let sample = sample(code);
        assert_eq!(sample.order_violations("s/", &["low", "high"]), ["s/low/a.rs imports s/high/b.rs"], "{code}");
        assert_eq!(sample.cycles("s/", &[]), ["a cycle joins s/high/b.rs, s/low/a.rs"], "{code}");
        assert_none(sample.cycles("s/", &["s/"]));
    }
}

#[test]
fn comments_strings_visibilities_and_tests_are_not_imports() {
    let sample = sample(
        r##"/// [`crate::Renamed`]
        pub(in crate::s) struct A; /* /* nested */ crate::Renamed */
        const TEXT: [&str; 2] = ["\" crate::Renamed", r#"" crate::Renamed"#];
        #[cfg(all(test, not(shuttle)))] #[allow(unused)] pub(crate) mod tests { fn f() {} use crate::Renamed; }"##,
    );
    assert_none(sample.order_violations("s/", &["low", "high"]));
    assert_none(sample.cycles("s/", &[]));
}

#[test]
fn a_file_outside_the_known_folders_is_caught() {
    let sample = Crate::parse([("s/mod.rs", ""), ("s/low.rs", ""), ("s/other/mod.rs", "")]);
    let expected = ["s/low.rs is in no known folder", "s/other/mod.rs is in no known folder"];
    assert_eq!(sample.order_violations("s/", &["low"]), expected);
}

/// The segments of a path. Those of a module start below the crate's root.
type Segments = Vec<String>;

#[derive(Default)]
struct Crate {
    /// The file that holds each module, inline modules included.
    modules: BTreeMap<Segments, String>,
    /// The paths that each module's `use`s bind to a name. Globs are bound to `*`.
    bindings: BTreeMap<(Segments, String), Vec<Segments>>,
    items: BTreeSet<(Segments, String)>,
    /// Each path, after the module that it is written in, and whether it is a re-export.
    paths: BTreeSet<(Segments, Segments, bool)>,
    test_modules: Vec<Segments>,
}

impl Crate {
    fn read(root: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(root);
        let (mut pending, mut files) = (vec![root.clone()], Vec::new());
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let name = path.strip_prefix(&root).unwrap().display().to_string();
                files.push((name, std::fs::read_to_string(path).unwrap()));
            }
        }
        Self::parse(files.iter().map(|(name, text)| (name.as_str(), text.as_str())))
    }

    fn parse<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut all = Self::default();
        for (file, text) in files {
            let mut module: Segments = file.trim_end_matches(".rs").split('/').map(String::from).collect();
            module.pop_if(|_| is_module_root(file));
            all.add_module(file, module, &tokens(text));
        }
        all.modules.retain(|module, _| !all.test_modules.iter().any(|tests| module.starts_with(tests)));
        all
    }

    fn add_module(&mut self, file: &str, module: Segments, mut rest: &[&str]) {
        self.modules.insert(module.clone(), file.to_owned());
        // These describe the item that the tokens so far have begun.
        let (mut is_test, mut is_public) = (false, false);
        while !rest.is_empty() {
            let mut len = 1;
            match rest {
                ["#", "[", "cfg", "(", "test", ..] | ["#", "[", "cfg", "(", "all", "(", "test", ..] => is_test = true,
                ["pub", "(", "in" | "crate" | "super", ..] => (is_public, len) = (true, 1 + group_len(&rest[1..])),
                ["pub", ..] => is_public = true,
                ["mod", name, body @ ..] => {
                    let child = [&module[..], &[name.to_string()]].concat();
                    len = 2 + group_len(body);
                    if body[0] == "{" {
                        self.add_module(file, child.clone(), &rest[3..len - 1]);
                    }
                    self.test_modules.extend(is_test.then_some(child));
                }
                ["use", tree @ ..] if tree[0] != "<" => {
                    len = 2 + tree.iter().position(|token| *token == ";").unwrap();
                    self.add_use(&module, Vec::new(), &rest[1..len - 1], is_public);
                }
                ["struct" | "enum" | "trait" | "type" | "fn" | "const" | "static", name, ..] => {
                    self.items.insert((module.clone(), name.to_string()));
                }
                ["." | "::", name, ..] if is_word(name) && rest.get(2) != Some(&"::") => len = 2,
                [first, ..] if is_word(first) => {
                    while matches!(rest[len..], ["::", next, ..] if is_word(next)) {
                        len += 2;
                    }
                    let path = rest[..len].iter().step_by(2).map(|segment| segment.to_string()).collect();
                    self.paths.insert((module.clone(), path, false));
                }
                _ => {}
            }
            if matches!(rest[len - 1], ";" | "{" | "}") {
                (is_test, is_public) = (false, false);
            }
            rest = &rest[len..];
        }
    }

    fn add_use(&mut self, module: &Segments, mut path: Segments, tree: &[&str], is_public: bool) {
        match tree {
            [] => {}
            ["::", rest @ ..] => self.add_use(module, path, rest, is_public),
            ["{", list @ .., "}"] => {
                let mut depth = 0;
                let is_separator = |token: &&str| {
                    depth += i32::from(*token == "{") - i32::from(*token == "}");
                    depth == 0 && *token == ","
                };
                list.split(is_separator).for_each(|tree| self.add_use(module, path.clone(), tree, is_public));
            }
            [last] | [last, "as", _] => {
                path.extend((!matches!(*last, "self" | "*")).then(|| last.to_string()));
                let name = if tree == ["self"] { &path[path.len() - 1] } else { tree[tree.len() - 1] };
                self.bindings.entry((module.clone(), name.to_owned())).or_default().push(path.clone());
                self.paths.insert((module.clone(), path, is_public));
            }
            [first, rest @ ..] => self.add_use(module, [path, vec![first.to_string()]].concat(), rest, is_public),
        }
    }

    /// The module that `path` names or whose item it names, and whether it names an item. `None` if it is another
    /// crate's or a local name. `fuel` ends the search among globs that import each other.
    fn resolve(&self, module: &[String], path: &[String], fuel: u32) -> Option<(Segments, bool)> {
        let fuel = fuel.checked_sub(1)?;
        let Some((name, rest)) = path.split_first() else { return Some((module.to_vec(), false)) };
        let (key, child) = (|name: &str| (module.to_vec(), name.to_owned()), [module, &path[..1]].concat());
        // An item that a macro defines is not in `items`, so it is taken to be where the path leads.
        let enter = |inner: &[String]| self.resolve(inner, rest, fuel).or_else(|| Some((inner.to_vec(), true)));
        match name.as_str() {
            "crate" => enter(&[]),
            "self" => enter(module),
            "super" => enter(&module[..module.len() - 1]),
            _ if self.modules.contains_key(&child) => enter(&child),
            _ if self.bindings.contains_key(&key(name)) => {
                let targets = self.bindings[&key(name)].iter().filter(|target| target[0] != *name);
                let mut found = targets.filter_map(|target| self.resolve(module, target, fuel));
                found.find_map(|(target, is_item)| if is_item { Some((target, true)) } else { enter(&target) })
            }
            _ if self.items.contains(&key(name)) => Some((module.to_vec(), true)),
            _ => {
                let globs = self.bindings.get(&key("*")).into_iter().flatten();
                let mut sources = globs.filter_map(|glob| self.resolve(module, glob, fuel.min(6)));
                sources.find_map(|(source, is_item)| (!is_item).then(|| self.resolve(&source, path, fuel))?)
            }
        }
    }

    /// Pairs of a file in `folder` and another there whose item it imports.
    fn imports(&self, folder: &str, with_re_exports: bool) -> BTreeSet<(&str, &str)> {
        let import = |(module, path, is_re_export): &(Segments, Segments, bool)| {
            let from = self.modules.get(module).filter(|from| from.starts_with(folder))?;
            let (target, is_item) = self.resolve(module, path, 16)?;
            let to = self.modules.get(&target).filter(|to| to.starts_with(folder) && *to != from)?;
            let is_facade = *is_re_export && is_module_root(from);
            (is_item && (with_re_exports || !is_facade)).then_some((from.as_str(), to.as_str()))
        };
        self.paths.iter().filter_map(import).collect()
    }

    /// `folder`'s own `mod.rs` or `lib.rs` comes after all its parts. Only in the crate's root may a part be one file.
    fn order_violations(&self, folder: &str, order: &[&str]) -> Vec<String> {
        let rank = |file: &str| match file[folder.len()..].split_once('/') {
            Some((part, _)) => order.iter().position(|known| *known == part),
            None if is_module_root(file) => Some(order.len()),
            None => order.iter().position(|known| file == format!("{known}.rs")),
        };
        let files: BTreeSet<_> = self.modules.values().filter(|file| file.starts_with(folder)).collect();
        assert!(!files.is_empty(), "{folder} has no sources");
        let strays = files.into_iter().filter(|file| rank(file).is_none());
        let is_upward = |(from, to): &(&str, &str)| rank(from).is_some() && rank(from) < rank(to);
        let upward = self.imports(folder, true).into_iter().filter(is_upward);
        (strays.map(|file| format!("{file} is in no known folder")))
            .chain(upward.map(|(from, to)| format!("{from} imports {to}")))
            .collect()
    }

    /// The strongly connected groups of files in `folder`. Each folder of `merged` counts as one file.
    fn cycles(&self, folder: &str, merged: &[&str]) -> Vec<String> {
        let unit = |file| merged.iter().copied().find(|merged| str::starts_with(file, merged)).unwrap_or(file);
        let mut reaches = BTreeMap::<&str, BTreeSet<&str>>::new();
        for (from, to) in self.imports(folder, false) {
            reaches.entry(unit(from)).or_default().insert(unit(to));
        }
        assert!(!reaches.is_empty(), "{folder} has no imports");
        for via in reaches.keys().copied().collect::<Vec<_>>() {
            let onward = reaches[via].clone();
            reaches.values_mut().filter(|reached| reached.contains(via)).for_each(|reached| reached.extend(&onward));
        }
        let leads_to = |from: &str, to: &str| reaches.get(from).is_some_and(|reached| reached.contains(to));
        let groups: BTreeSet<Vec<&str>> =
            reaches.iter().map(|(from, all)| all.iter().copied().filter(|to| leads_to(to, from)).collect()).collect();
        groups
            .iter()
            .filter(|group| group.len() > 1)
            .map(|group| format!("a cycle joins {}", group.join(", ")))
            .collect()
    }
}

fn is_module_root(file: &str) -> bool {
    matches!(file, "lib.rs" | "main.rs") || file.ends_with("/mod.rs")
}

fn is_word(token: &str) -> bool {
    token.starts_with(|first: char| first.is_alphanumeric() || first == '_')
}

/// The length of the bracketed group that `tokens` start with, or 1 if they start with none.
fn group_len(tokens: &[&str]) -> usize {
    let mut depth = 0;
    let closes = |token: &&str| {
        depth += i32::from(matches!(*token, "(" | "{")) - i32::from(matches!(*token, ")" | "}"));
        depth == 0
    };
    1 + tokens.iter().position(closes).unwrap()
}

/// Words, `::` and single signs, without the comments, strings and character literals.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let past = |start: usize, end: &str| text[start..].find(end).map_or(text.len(), |at| start + at + end.len());
        let word = text.find(|next: char| !next.is_alphanumeric() && next != '_').unwrap_or(text.len());
        let hashes = text[word..].bytes().take_while(|byte| *byte == b'#').count();
        let (len, is_token) = match text.as_bytes() {
            [b'/', b'/', ..] => (past(0, "\n"), false),
            [b'/', b'*', ..] => {
                let is_balanced =
                    |end: &usize| text[..*end].matches("/*").count() <= text[..*end].matches("*/").count();
                (text.match_indices("*/").map(|(at, _)| at + 2).find(is_balanced).unwrap(), false)
            }
            [b'"', rest @ ..] => {
                let mut is_escaped = false;
                let closes = |byte: &u8| {
                    let was_escaped = is_escaped;
                    is_escaped = !was_escaped && *byte == b'\\';
                    !was_escaped && *byte == b'"'
                };
                (2 + rest.iter().position(closes).unwrap(), false)
            }
            [b'\'', b'\\', ..] => (past(3, "'"), false),
            [b'\'', ..] if text.chars().nth(2) == Some('\'') => (past(1, "'"), false),
            [b':', b':', ..] => (2, true),
            _ if matches!(&text[..word], "r" | "br" | "cr") && text[word + hashes..].starts_with('"') => {
                (past(word + hashes + 1, &format!("\"{}", "#".repeat(hashes))), false)
            }
            _ => (word.max(first.len_utf8()), !first.is_whitespace()),
        };
        tokens.extend(is_token.then(|| &text[..len]));
        text = &text[len..];
    }
    tokens
}
