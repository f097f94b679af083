//! Which node of a Cluster serves each slot.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::cluster::{ClusterClient, NodeAddress};
use redis::{ConnectionInfo, ErrorKind, RedisError, Value, cmd};

use super::addresses;
use super::call::{Call, Failure, Manner, timed_out};
use super::pool::{Limits, Pool};
use crate::runtime::{Runtime, locked};
use crate::{Error, Options};

const SLOTS: usize = 16384;
/// While a node is in doubt, one of the nodes is asked for the slots this often.
const SURVEY: Duration = Duration::from_millis(100);

pub(super) struct Cluster {
    client: ClusterClient,
    options: Options,
    limits: Limits,
    runtime: Arc<Runtime>,
    map: Mutex<Map>,
}

#[derive(Clone)]
struct Node {
    address: NodeAddress,
    pool: Arc<Pool>,
    is_seed: bool,
}

#[derive(Default)]
struct Map {
    nodes: Vec<Node>,
    /// By slot. It is empty until a node has answered.
    owners: Vec<Option<Arc<Pool>>>,
    /// Until then, each seed's latest failure and its time.
    failures: Vec<(NodeAddress, Instant, RedisError)>,
    survey_until: Option<Instant>,
    nodes_asked: usize,
}

impl Cluster {
    pub fn new(client: ClusterClient, options: Options, limits: Limits, runtime: Arc<Runtime>) -> Arc<Self> {
        let cluster = Self { client, options, limits, runtime, map: Mutex::default() };
        for seed in addresses::seeds(&cluster.client) {
            cluster.node(seed, true);
        }
        Arc::new(cluster)
    }

    pub fn pools(&self) -> Vec<Arc<Pool>> {
        locked(&self.map).nodes.iter().map(|node| node.pool.clone()).collect()
    }

    /// A slot that nobody serves goes to any node, which says so or knows better.
    pub fn known_owner(&self, key: &[u8]) -> Option<Arc<Pool>> {
        let map = locked(&self.map);
        map.owners.get(slot(key))?.clone().or_else(|| Some(fastrand::choice(&map.nodes)?.pool.clone()))
    }

    pub async fn owner(self: &Arc<Self>, key: &[u8], deadline: Option<Instant>) -> Result<Arc<Pool>, Failure> {
        let started = Instant::now();
        let deadline = started.checked_add(self.options.timeout).into_iter().chain(deadline).min();
        loop {
            if let Some(pool) = self.known_owner(key) {
                return Ok(pool);
            }
            let is_late = deadline.is_some_and(|at| Instant::now() >= at);
            if let Some(error) = self.failure_since(started, is_late) {
                return Err(Failure::unsent(error));
            }
            self.survey(Duration::ZERO);
            let pause = (started.elapsed() / 4).clamp(Duration::from_micros(500), SURVEY);
            self.runtime.before(deadline, self.runtime.sleep_until(Instant::now() + pause)).await;
        }
    }

    /// Why there is no map, once every seed has failed or the time is up. A refusal says more than a silence.
    fn failure_since(&self, since: Instant, is_late: bool) -> Option<RedisError> {
        let map = locked(&self.map);
        let errors: Vec<_> = map.failures.iter().filter(|(_, at, _)| *at >= since).map(|(.., error)| error).collect();
        let is_over = is_late || errors.len() >= map.nodes.len();
        is_over.then(|| errors.into_iter().min_by_key(|error| error.is_io_error()).cloned().unwrap_or_else(timed_out))
    }

    /// Learns from a node's error. Returns where to send the call instead, and whether with ASKING.
    pub fn redirect(self: &Arc<Self>, from: &Arc<Pool>, error: &RedisError) -> Option<(Arc<Pool>, bool)> {
        let Some((address, slot)) = error.redirect_node() else {
            if error.code() != Some("TRYAGAIN") {
                // Long enough to last until the next attempt on a frozen node has failed too.
                self.survey(self.options.timeout.saturating_mul(2));
            }
            return None;
        };
        let sender = locked(&self.map).nodes.iter().find(|node| Arc::ptr_eq(&node.pool, from))?.address.clone();
        let (host, port) = address.rsplit_once(':')?;
        let pool = self.announced(host.trim_matches(['[', ']']), port.parse().ok()?, &sender)?;
        let is_asking = error.code() == Some("ASK");
        if !is_asking {
            *locked(&self.map).owners.get_mut(usize::from(slot))? = Some(pool.clone());
            self.survey(Duration::ZERO);
        }
        Some((pool, is_asking))
    }

    /// Asks for the slots now, unless that was just done, and goes on asking for `span`.
    fn survey(self: &Arc<Self>, span: Duration) {
        let until = Instant::now() + span.min(Duration::from_secs(60));
        let mut map = locked(&self.map);
        let is_running = map.survey_until.is_some();
        map.survey_until = map.survey_until.max(Some(until));
        drop(map);
        if !is_running {
            self.runtime.spawn(self.clone().keep_surveying());
        }
    }

    async fn keep_surveying(self: Arc<Self>) {
        loop {
            for node in self.next_to_ask() {
                // Each on its own, so that a frozen node delays nothing.
                self.runtime.spawn(self.clone().ask(node));
            }
            self.runtime.sleep_until(Instant::now() + SURVEY).await;
            let is_over = |until: &mut Instant| *until <= Instant::now() || self.runtime.threads.is_winding_down();
            if locked(&self.map).survey_until.take_if(is_over).is_some() {
                return;
            }
        }
    }

    fn next_to_ask(&self) -> Vec<Node> {
        let mut map = locked(&self.map);
        if map.owners.is_empty() {
            return map.nodes.clone();
        }
        map.nodes_asked += 1;
        vec![map.nodes[map.nodes_asked % map.nodes.len()].clone()]
    }

    async fn ask(self: Arc<Self>, node: Node) {
        let call = Call::new(cmd("CLUSTER").arg("SLOTS").clone(), Manner::Quick);
        let error = match node.pool.send(call, None, None).await.map_err(Error::from) {
            Ok(Value::Array(ranges)) => return self.learn(&ranges, &node.address),
            Err(Error::Unavailable(error) | Error::Redis(error)) => error,
            _ => (ErrorKind::Client, "the server is not a Cluster node").into(),
        };
        let mut map = locked(&self.map);
        if map.owners.is_empty() {
            map.failures.retain(|(address, ..)| *address != node.address);
            map.failures.push((node.address, Instant::now(), error));
        }
    }

    /// Each range is its first slot, its last, its primary, and its replicas.
    fn learn(&self, ranges: &[Value], sender: &NodeAddress) {
        let (mut owners, mut members) = (vec![None; SLOTS], Vec::new());
        for range in ranges {
            let Some([Value::Int(first), Value::Int(last), nodes @ ..]) = range.as_sequence() else { continue };
            let pool = |node: &Value| {
                let [host, port, ..] = node.as_sequence()? else { return None };
                let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
                self.announced(&host.unwrap_or_default(), redis::from_redis_value_ref(port).ok()?, sender)
            };
            let pools: Vec<_> = nodes.iter().map(pool).collect();
            if let Some((slots, primary)) = owners.get_mut(*first as usize..=*last as usize).zip(pools.first()) {
                slots.fill(primary.clone());
            }
            members.extend(pools.into_iter().flatten());
        }
        let mut map = locked(&self.map);
        // A node that has been reset knows no slots, and must not make the client forget the others.
        if !members.is_empty() || map.owners.is_empty() {
            map.nodes.retain(|node| node.is_seed || members.iter().any(|member| Arc::ptr_eq(member, &node.pool)));
            map.owners = owners;
        }
    }

    /// A node that names no host means its own, and `?` means one that it does not know.
    fn announced(&self, host: &str, port: u16, sender: &NodeAddress) -> Option<Arc<Pool>> {
        let host = match host {
            "?" => return None,
            "" | "0.0.0.0" | "::" => sender.host(),
            host => host,
        };
        self.node(addresses::node(&self.client, host, port)?, false)
    }

    fn node(&self, info: ConnectionInfo, is_seed: bool) -> Option<Arc<Pool>> {
        let (address, mut map) = (NodeAddress::try_from(info.addr()).ok()?, locked(&self.map));
        if let Some(node) = map.nodes.iter().find(|node| node.address == address) {
            return Some(node.pool.clone());
        }
        let pool = Pool::new(redis::Client::open(info).ok()?, self.options, self.limits, self.runtime.clone());
        map.nodes.push(Node { address, pool: pool.clone(), is_seed });
        Some(pool)
    }
}

fn slot(key: &[u8]) -> usize {
    let tag = key.iter().position(|byte| *byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]).filter(|tag| !tag.is_empty())
    });
    usize::from(crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key))) % SLOTS
}

#[cfg(test)]
mod tests {
    use redis::cluster_routing::Slot;

    #[test]
    fn slots_agree_with_the_redis_crate() {
        for key in ["", "k", "{a}b", "x{a}{b}", "{}a", "{}{a}", "a{b", "}a{", "{{a}}"] {
            assert_eq!(Slot::new(super::slot(key.as_bytes()) as u16), Some(Slot::for_key(key)), "{key}");
        }
    }
}
