//! The list in libraries.json.

use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fs};

use lock_harness::project_root;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Library {
    pub name: String,
    build: String,
    test: String,
    drivers: BTreeMap<String, String>,
}

/// One way to use a library, and so one driver.
#[derive(Clone)]
pub struct Face {
    pub name: String,
    line: String,
}

impl Library {
    /// Those of these names, or all of them if there are no names.
    pub fn select(names: &[String]) -> Result<Vec<Self>, String> {
        let list = fs::read(project_root().join("tests/conformance/libraries.json")).expect("the list can be read");
        let mut all: Vec<Self> = serde_json::from_slice(&list).map_err(|error| format!("libraries.json: {error}"))?;
        let known: Vec<&str> = all.iter().map(|library| &*library.name).collect();
        if let Some(name) = names.iter().find(|name| !known.iter().any(|known| name.eq_ignore_ascii_case(known))) {
            return Err(format!("there is no library '{name}': choose from {}", known.join(", ")));
        }
        all.retain(|library| names.is_empty() || names.iter().any(|name| name.eq_ignore_ascii_case(&library.name)));
        Ok(all)
    }

    /// Builds the drivers.
    pub fn build(&self) -> Result<Vec<Face>, String> {
        run(&self.build).map(|()| self.faces())
    }

    pub fn faces(&self) -> Vec<Face> {
        self.drivers.clone().into_iter().map(|(name, line)| Face { name, line }).collect()
    }

    /// Runs the library's own tests.
    pub fn test(&self) -> Result<(), String> {
        run(&self.test)
    }
}

impl Face {
    pub fn command(&self) -> Command {
        shell(&format!("exec {}", self.line))
    }
}

fn shell(line: &str) -> Command {
    let target = project_root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
    let mut command = Command::new("sh");
    command.args(["-c", line]).current_dir(project_root()).env("TARGET", target);
    // `cargo run` describes this package in these, and an inner cargo would rebuild whatever watches them.
    let is_ours = |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_ours) {
        command.env_remove(name);
    }
    command
}

fn run(line: &str) -> Result<(), String> {
    let status = shell(line).status().expect("sh starts");
    if status.success() { Ok(()) } else { Err(format!("`{line}` ended with {status}")) }
}
