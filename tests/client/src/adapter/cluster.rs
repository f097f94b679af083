//! Which node of a Cluster serves each slot.
//!
//! The `redis` crate's own Cluster connection cannot keep the promises. It resends a guarded call after a broken
//! connection, and hides TRYAGAIN and a wrong password behind its retries. It cannot be told to refresh, and while it
//! refreshes, one frozen node holds up the renewals on all the others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::cluster::{ClusterClient, NodeAddress};
use redis::cluster_routing::Slot;
use redis::{ErrorKind, RedisResult, Value, cmd, from_redis_value_ref};
use tokio::sync::OnceCell;

use super::cluster_settings;
use super::connection::{Channel, Context, Endpoint};
use super::topology::{Node, Topology, first_success};
use crate::runtime::locked;

/// How many of the known nodes one refresh may ask, before the seeds.
const NODES_ASKED: usize = 6;

pub(super) struct Cluster {
    client: Arc<ClusterClient>,
    seeds: OnceCell<Vec<NodeAddress>>,
    nodes: Mutex<HashMap<NodeAddress, Arc<Node>>>,
    slots: Mutex<HashMap<Slot, Arc<Node>>>,
}

impl Cluster {
    pub fn new(client: ClusterClient) -> Self {
        Self { client: Arc::new(client), seeds: OnceCell::new(), nodes: Mutex::default(), slots: Mutex::default() }
    }

    fn node_at(&self, address: NodeAddress) -> Arc<Node> {
        let new = |address: &NodeAddress| Node::new(Endpoint::ClusterNode(self.client.clone(), address.clone()));
        locked(&self.nodes).entry(address).or_insert_with_key(new).clone()
    }

    /// A node that names no host means its own, and `?` means one that it does not know.
    fn announced(&self, sender: &Node, host: &str, port: u16) -> Option<Arc<Node>> {
        let host = match (host, &sender.endpoint) {
            ("?", _) => return None,
            ("" | "0.0.0.0" | "::", Endpoint::ClusterNode(_, address)) => address.host(),
            _ => host,
        };
        Some(self.node_at(NodeAddress::new(host, port)))
    }

    /// Each range in the reply is its first slot, its last, its primary, and its replicas.
    async fn learn_from(&self, sender: Arc<Node>, context: &Context) -> RedisResult<()> {
        let connection = sender.connection(Channel::Commands, context).await?;
        let reply = connection.send(cmd("CLUSTER").arg("SLOTS"), false).await?.extract_error()?;
        let member = |value: &Value| {
            let [host, port, ..] = value.as_sequence()? else { return None };
            let host: Option<String> = from_redis_value_ref(host).ok()?;
            self.announced(&sender, &host.unwrap_or_default(), from_redis_value_ref(port).ok()?)
        };
        let (mut slots, mut members) = (HashMap::new(), Vec::new());
        for range in reply.as_sequence().unwrap_or_default() {
            let Some([first, last, primary, replicas @ ..]) = range.as_sequence() else { continue };
            let Some(primary) = member(primary) else { continue };
            let numbers = from_redis_value_ref::<u16>(first)?..=from_redis_value_ref(last)?;
            slots.extend(numbers.filter_map(Slot::new).map(|slot| (slot, primary.clone())));
            members.extend(replicas.iter().filter_map(member));
        }
        if slots.is_empty() {
            // A node that has been reset must not make the client forget the others.
            return Err((ErrorKind::ClusterConnectionNotFound, "the node knows no slots").into());
        }
        *locked(&self.slots) = slots;
        // Those that are neither in `slots` nor in `members`, nor in use.
        locked(&self.nodes).retain(|_, node| Arc::strong_count(node) > 1);
        Ok(())
    }
}

impl Topology for Cluster {
    fn node(&self, key: &[u8]) -> Option<Arc<Node>> {
        locked(&self.slots).get(&Slot::for_key(key)).cloned()
    }

    fn refresh(self: Arc<Self>, context: Context) -> BoxFuture<'static, RedisResult<()>> {
        async move {
            let mut nodes: Vec<_> = locked(&self.nodes).values().cloned().collect();
            fastrand::shuffle(&mut nodes);
            nodes.truncate(NODES_ASKED);
            for seed in self.seeds.get_or_try_init(|| cluster_settings::seeds(self.client.clone())).await? {
                let seed = self.node_at(seed.clone());
                if !nodes.iter().any(|node| Arc::ptr_eq(node, &seed)) {
                    nodes.push(seed);
                }
            }
            first_success(nodes.into_iter().map(|node| self.learn_from(node, &context)).collect()).await
        }
        .boxed()
    }

    fn redirect(&self, from: &Node, address: &str) -> Option<Arc<Node>> {
        let (host, port) = address.rsplit_once(':')?;
        self.announced(from, host.trim_matches(['[', ']']), port.parse().ok()?)
    }
}
