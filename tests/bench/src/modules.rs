//! The builds of the module that a run measures: this one, and another if `--beside` names it.

use std::path::PathBuf;
use std::{fs, io};

use lock_harness::{Server, module_path};

pub const OTHER: &str = " (other build)";

pub struct Module {
    pub path: PathBuf,
    pub is_other: bool,
}

/// Absolute, because each server runs in a directory of its own.
pub fn existing_file(path: &str) -> io::Result<PathBuf> {
    fs::canonicalize(path)
}

impl Module {
    pub fn all(other: Option<PathBuf>) -> Vec<Self> {
        let this = Self { path: fs::canonicalize(module_path()).expect("the module is built"), is_other: false };
        [this].into_iter().chain(other.map(|path| Self { path, is_other: true })).collect()
    }

    /// The name of a row that was measured on this build.
    pub fn row(&self, name: &str) -> String {
        format!("{name}{}", if self.is_other { OTHER } else { "" })
    }

    pub fn start(&self, config: &str) -> Server {
        Server::try_start(&(self.config() + config), |_| ())
            .unwrap_or_else(|log| panic!("the server did not start:\n{log}"))
    }

    pub fn config(&self) -> String {
        format!("loadmodule \"{}\"\n", self.path.display())
    }
}
