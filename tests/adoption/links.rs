//! The manual's links to its own pages and headings.

use std::fs;
use std::path::{Path, PathBuf};

use lock_harness::project_root;
use regex::Regex;

/// As GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let headings = text.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    let is_kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    headings
        .map(|heading| heading.to_lowercase().chars().filter(is_kept).collect::<String>().replace(' ', "-"))
        .collect()
}

#[test]
fn every_link_leads_somewhere() {
    let folders = ["", "docs", "tests/bench", "tests/chaos", "tests/conformance", "tests/simulator"];
    let files = folders.iter().flat_map(|folder| fs::read_dir(project_root().join(folder)).unwrap());
    let pages: Vec<PathBuf> =
        files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|end| end == "md")).collect();
    let link = Regex::new(r"\]\(([\w./-]*)(?:#([\w-]+))?\)").unwrap();
    let mut broken = Vec::new();
    for page in &pages {
        for found in link.captures_iter(&fs::read_to_string(page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            if !target.exists()
                || found.get(2).is_some_and(|anchor| !anchors(&target).contains(&anchor.as_str().into()))
            {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(pages.len() > 15 && broken.is_empty(), "{broken:#?}");
}
