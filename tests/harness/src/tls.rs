use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::{Cluster, Server, free_port, need, wait_until};

/// A new authority, and a certificate from it for 127.0.0.1. Its servers have a TLS port beside their plain one.
pub struct Authority(TempDir);

impl Authority {
    pub fn generate() -> Self {
        need("openssl");
        let dir = TempDir::new().expect("a temporary directory");
        for particulars in [
            "-subj /CN=authority -keyout ca.key -out ca.pem",
            "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        ] {
            let line = format!("req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 {particulars}");
            let output =
                Command::new("openssl").args(line.split(' ')).current_dir(&dir).output().expect("openssl runs");
            assert!(output.status.success(), "openssl: {}", String::from_utf8_lossy(&output.stderr));
        }
        Self(dir)
    }

    pub fn file(&self) -> PathBuf {
        self.0.path().join("ca.pem")
    }

    pub fn pem(&self) -> Vec<u8> {
        fs::read(self.file()).expect("openssl has written it")
    }

    /// The server, and its `rediss://` URL.
    pub fn server(&self, config: &str) -> (Server, String) {
        let port = free_port();
        (Server::with(&format!("{}tls-port {port}\n{config}", self.config())), url(port))
    }

    /// A primary and one Sentinel that watches it over TLS as `locks`, and the Sentinel's URL.
    pub fn sentinel(&self, config: &str) -> ([Server; 2], String) {
        let (port, primary_port) = (free_port(), free_port());
        let primary = Server::with(&format!("{}tls-port {primary_port}\n{config}", self.config()));
        let watch = format!("tls-port {port}\ntls-replication yes\nsentinel monitor locks 127.0.0.1 {primary_port} 1");
        ([primary, Server::sentinel(&format!("{}{watch}", self.config()))], url(port))
    }

    /// Two primaries that name their TLS ports to TLS clients, and the first one's URL.
    pub fn cluster(&self, config: &str) -> (Cluster, String) {
        let (cluster, ports) =
            (Cluster::start(2, false, &format!("{}{config}", self.config())), [free_port(), free_port()]);
        for (node, port) in cluster.nodes.iter().zip(ports) {
            node.conn().ok(&format!("CONFIG SET tls-port {port}"));
            // Later versions know both of a node's ports, and this makes the plain one name the TLS port too.
            node.conn().ok(&format!("CONFIG SET cluster-announce-port {port}"));
        }
        for node in &cluster.nodes {
            let knows = |port: &u16| node.conn().run("CLUSTER SLOTS").contains(&format!(", {port},"));
            wait_until("the nodes know the TLS ports", || ports.iter().all(knows));
        }
        (cluster, url(ports[0]))
    }

    fn config(&self) -> String {
        let dir = self.0.path().display();
        format!(
            "tls-cert-file \"{dir}/server.pem\"\ntls-key-file \"{dir}/server.key\"\ntls-ca-cert-file \"{dir}/ca.pem\"\n\
             tls-auth-clients no\n"
        )
    }
}

fn url(port: u16) -> String {
    format!("rediss://127.0.0.1:{port}")
}
