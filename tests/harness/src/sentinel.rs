use crate::{Host, Network, Server, wait_until};

/// A primary, its replica, and three Sentinels that watch them as `SERVICE`.
pub struct Sentinels {
    pub servers: [Server; 2],
    pub sentinels: Vec<Server>,
}

impl Sentinels {
    pub const SERVICE: &str = "locks";

    pub fn start(config: &str) -> Self {
        let primary = Server::with(config);
        let replica = primary.replica(config);
        let watch = format!(
            "sentinel monitor locks 127.0.0.1 {} 2\n\
             sentinel down-after-milliseconds locks 1500\n\
             sentinel failover-timeout locks 3000",
            primary.port
        );
        let this = Self { servers: [primary, replica], sentinels: (0..3).map(|_| Server::sentinel(&watch)).collect() };
        for sentinel in &this.sentinels {
            // Their defaults make a failover and the old primary's return take most of a minute.
            sentinel.conn().ok("SENTINEL DEBUG info-period 300 ping-period 200 publish-period 200");
        }
        this.wait_until_settled();
        this
    }

    /// The servers are on hosts 0 and 1, and the Sentinels on the next three. These keep their usual periods, so an old
    /// primary learns of a failover as late as it does in production.
    pub fn start_in(network: &Network, config: &str, down_after_ms: u64) -> Self {
        let on_host = |index, start: &dyn Fn(Host) -> Server| {
            let server = start(Host::Node(index));
            network.expose(Host::Node(index), server.port);
            server
        };
        let primary = on_host(0, &|host| Server::with(&(host.config() + config)));
        let watched = format!("{} {}", Host::Node(0).address(), primary.port);
        let replica = on_host(1, &|host| Server::with(&format!("replicaof {watched}\n{}{config}", host.config())));
        replica.catch_up_with(&primary);
        let sentinel = |host: Host| {
            Server::sentinel(&format!(
                "bind-source-addr {address}\n\
                 sentinel announce-ip {address}\n\
                 sentinel monitor locks {watched} 2\n\
                 sentinel down-after-milliseconds locks {down_after_ms}\n\
                 sentinel failover-timeout locks 5000",
                address = host.address()
            ))
        };
        let sentinels = (2..5).map(|index| on_host(index, &sentinel)).collect();
        let this = Self { servers: [primary, replica], sentinels };
        this.wait_until_settled();
        this
    }

    pub fn urls(&self) -> Vec<String> {
        self.sentinels.iter().map(Server::url).collect()
    }

    /// Which server is the primary, once the Sentinels agree.
    pub fn primary(&self) -> usize {
        let mut found = None;
        wait_until("the Sentinels agree", || {
            let ask = |sentinel: &Server| sentinel.conn().run("SENTINEL GET-MASTER-ADDR-BY-NAME locks");
            let answers: Vec<String> = self.sentinels.iter().map(ask).collect();
            let is_named =
                |server: &Server| answers.iter().all(|answer| answer.ends_with(&format!(", {}]", server.port)));
            found = self.servers.iter().position(is_named);
            found.is_some()
        });
        found.expect("it was waited for")
    }

    /// The replica is in step, and each Sentinel is ready to promote it.
    pub fn wait_until_settled(&self) {
        let primary = self.primary();
        self.servers[1 - primary].catch_up_with(&self.servers[primary]);
        for sentinel in &self.sentinels {
            let mut conn = sentinel.conn();
            wait_until("a Sentinel knows everyone", || {
                let (primary, replicas) = (conn.run("SENTINEL MASTER locks"), conn.run("SENTINEL REPLICAS locks"));
                let knows_primary = primary.contains("num-other-sentinels, 2") && primary.contains("flags, master, ");
                knows_primary && !primary.contains("failover_in") && replicas.contains("master-link-status, ok")
            });
        }
    }

    /// SENTINEL FAILOVER. Returns once the Sentinels name the new primary; the old one may not know yet.
    pub fn fail_over(&self) {
        let old = self.primary();
        self.sentinels[0].conn().eventually("SENTINEL FAILOVER locks", "OK");
        wait_until("the Sentinels name another primary", || self.primary() != old);
    }
}
