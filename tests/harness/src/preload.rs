//! Replaces functions of the C library inside a server: a slow disk, a clock that jumps.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::Server;

impl Server {
    /// With the module, with this C source built and preloaded, and with `env` added, also after a restart.
    ///
    /// The server runs in [`Server::dir`], so a test can steer the library by writing files there.
    pub fn with_preload(config: &str, source: &str, env: &[(&str, &str)]) -> Self {
        let env = [env, &[("LD_PRELOAD", "./preload.so")]].concat();
        Self::with_env(config, &env, |dir| build(source, dir))
    }
}

fn build(source: &str, dir: &Path) {
    fs::write(dir.join("preload.c"), source).expect("a writable directory");
    let arguments = "-shared -fPIC -O1 -Wall -Werror -D_GNU_SOURCE -o preload.so preload.c -ldl".split(' ');
    let output = Command::new("cc").args(arguments).current_dir(dir).output().expect("cc starts");
    assert!(output.status.success(), "the library does not build:\n{}", String::from_utf8_lossy(&output.stderr));
}
