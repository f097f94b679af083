//! Every part has the workspace's version.

use std::fs;

use lock_harness::{Server, project_root};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn read(file: &str) -> String {
    fs::read_to_string(project_root().join(file)).unwrap()
}

/// The version is what follows the first `label` after each `name`.
#[track_caller]
fn assert_named(file: &str, name: &str, label: &str) {
    let text = read(file);
    assert!(text.contains(name), "{file} lacks {name}");
    for rest in text.split(name).skip(1) {
        let version = rest.split_once(label).unwrap().1.split(['"', '<']).next().unwrap();
        assert!(version == VERSION || version == "${project.version}", "{file} has {version}, not {VERSION}");
    }
}

#[test]
fn every_crate_has_it() {
    for file in ["Cargo.lock", "tests/fuzz/Cargo.lock"] {
        let text = read(file);
        let ours: Vec<&str> = text.split("[[package]]").skip(1).filter(|entry| !entry.contains("\nsource")).collect();
        assert!(!ours.is_empty(), "{file} has no crate of ours");
        for entry in ours {
            assert!(entry.contains(&format!("version = \"{VERSION}\"")), "{file} has{entry}");
        }
    }
}

#[test]
fn every_library_and_the_manual_have_it() {
    assert_named("clients/python/pyproject.toml", "[project]", "version = \"");
    for file in ["clients/node/package.json", "clients/node/package-lock.json"] {
        assert_named(file, "\"name\": \"redis-lock-client\"", "\"version\": \"");
    }
    let parent = read("clients/java/pom.xml");
    let modules = parent.split("<module>").skip(1).map(|rest| rest.split('<').next().unwrap());
    let poms = modules.map(|module| format!("clients/java/{module}/pom.xml"));
    for file in poms.chain(["clients/java/pom.xml", "docs/java.md", "docs/spring.md"].map(String::from)) {
        assert_named(&file, "<groupId>redislock</groupId>", "<version>");
    }
}

#[test]
fn the_module_reports_it() {
    let number = VERSION.split('.').fold(0, |number, part| number * 100 + part.parse::<u32>().unwrap());
    let modules = Server::start().conn().run("MODULE LIST");
    assert!(modules.contains(&format!("name, lock, ver, {number},")), "{modules}");
}
