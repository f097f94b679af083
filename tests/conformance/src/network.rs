//! A fault proxy in front of every server and Sentinel.

use lock_harness::{Direction, Proxy};

use crate::deployment::Deployment;

/// How Sentinel's and Cluster's replies spell a node's port.
const BEFORE_PORT: [&str; 6] =
    ["127.0.0.1:", "127.0.0.1 ", "127.0.0.1\r\n:", "127.0.0.1\r\n$5\r\n", "port\r\n:", "port\r\n$5\r\n"];

/// The proxies put their own addresses into replies, so a client never learns a way round them. The servers still talk
/// to each other directly.
pub struct Network {
    /// In the order of the deployment's servers.
    pub nodes: Vec<Proxy>,
    pub sentinels: Vec<Proxy>,
}

impl Network {
    pub fn before(deployment: &Deployment) -> Self {
        let servers = deployment.servers().iter().chain(deployment.sentinels());
        let mut nodes: Vec<Proxy> = servers.clone().map(|server| Proxy::to(server.port)).collect();
        if !matches!(deployment, Deployment::Independent(_)) {
            for (server, front) in servers.zip(&nodes) {
                for (proxy, before) in nodes.iter().flat_map(|proxy| BEFORE_PORT.map(|before| (proxy, before))) {
                    let (real, shown) = (format!("{before}{}", server.port), format!("{before}{}", front.port));
                    assert_eq!(real.len(), shown.len(), "ports have five digits");
                    proxy.rewrite(Direction::Replies, &real, &shown);
                }
            }
        }
        let sentinels = nodes.split_off(deployment.servers().len());
        Self { nodes, sentinels }
    }

    /// What a client is configured with.
    pub fn ports(&self) -> Vec<u16> {
        let entries = if self.sentinels.is_empty() { &self.nodes } else { &self.sentinels };
        entries.iter().map(|proxy| proxy.port).collect()
    }

    pub fn each(&self, action: impl Fn(&Proxy)) {
        self.nodes.iter().chain(&self.sentinels).for_each(action);
    }

    /// To a client this is what SIGSTOP of every server looks like: connections open, and nothing is answered.
    pub fn freeze(&self) {
        self.each(freeze);
    }

    pub fn take_down(&self) {
        self.each(|proxy| proxy.refuse_connections(true));
        self.each(Proxy::cut_connections);
    }

    /// Ends `freeze` and `take_down`.
    pub fn restore(&self) {
        self.each(|proxy| proxy.refuse_connections(false));
        self.each(|proxy| [Direction::Requests, Direction::Replies].into_iter().for_each(|way| proxy.resume(way)));
    }

    pub fn record(&self) {
        self.nodes.iter().for_each(Proxy::record);
    }

    /// The recorded commands whose names start with this.
    pub fn sent(&self, name: &str) -> Vec<Vec<String>> {
        self.nodes.iter().flat_map(Proxy::recorded).filter(|words| words[0].starts_with(name)).collect()
    }

    /// The recorded commands of the module, except polls.
    pub fn calls(&self) -> Vec<Vec<String>> {
        self.sent("LOCK.").into_iter().filter(|words| words[0] != "LOCK.POLL").collect()
    }
}

pub fn freeze(proxy: &Proxy) {
    proxy.stall(Direction::Requests);
    proxy.stall(Direction::Replies);
}
