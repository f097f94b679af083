//! Replicas, Sentinels and the cluster's other nodes, as the server describes them.

use std::collections::BTreeSet;
use std::ffi::c_void;

use lock_core::engine::{ClusterView, Link, Links, Replication, Voter};

use super::api::{Context, c_string, catch_panic, raw};
use super::server::Redis;

/// A Sentinel sends a PING every second.
const MOST_IDLE_SECONDS: u64 = 2;

impl Replication for Redis<'_> {
    fn links(&self) -> Links {
        let info = self.ctx.info(c"replication");
        let count = info.number(c"connected_slaves").unwrap_or(0);
        let replicas = (0..count).filter_map(|index| link(info.text(&c_string(format!("slave{index}")))?)).collect();
        // An end that cannot be read is one that no replica reaches.
        Links { offset: info.number(c"master_repl_offset").unwrap_or(i64::MAX), replicas }
    }

    fn request_acks(&self) {
        self.ctx.request_acks();
    }

    fn tell_replicas(&self, payload: &[u8]) {
        self.ctx.tell_replicas(payload);
    }

    fn watch_event_loop(&self, is_on: bool) {
        self.module.own_context().subscribe(raw::REDISMODULE_EVENT_EVENTLOOP, is_on.then_some(event_loop_turned));
    }

    fn sentinel_subscribers(&self) -> usize {
        // Asked first, because the command below would show in MONITOR every second.
        if self.ctx.info(c"stats").number(c"pubsub_channels") == Some(0) {
            return 0;
        }
        let reply = self.ctx.ask(c"PUBSUB", &["NUMSUB", "__sentinel__:hello"]);
        // A server that hides both its channels and its clients may have a Sentinel.
        reply.and_then(|count| count.parse().ok()).or_else(|| ask_for_sentinels(self.ctx)).unwrap_or(1)
    }

    fn talking_sentinels(&self) -> usize {
        ask_for_sentinels(self.ctx).unwrap_or(0)
    }

    fn cluster_view(&self) -> Option<ClusterView> {
        cluster_view(&self.ctx.ask(c"CLUSTER", &["NODES"])?)
    }
}

unsafe extern "C" fn event_loop_turned(
    ctx: *mut raw::RedisModuleCtx,
    _: raw::RedisModuleEvent,
    stage: u64,
    _: *mut c_void,
) {
    if stage == raw::REDISMODULE_SUBEVENT_EVENTLOOP_BEFORE_SLEEP {
        // SAFETY: the context is this callback's.
        let redis = Redis::without_client(unsafe { Context::from_raw(ctx) });
        catch_panic(|| redis.module.engine.before_sleep(&redis));
    }
}

fn ask_for_sentinels(ctx: Context) -> Option<usize> {
    ctx.ask(c"CLIENT", &["LIST", "TYPE", "normal"]).map(|clients| talking_sentinels(&clients))
}

/// By name, since servers add fields.
fn field<'a>(line: &'a str, separator: char, name: &str) -> Option<&'a str> {
    line.split(separator).find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
}

/// A `slaveN` line of INFO. `redis-cli --replica` and `--rdb` give no port.
fn link(line: &str) -> Option<Link> {
    let field = |name| field(line, ',', name);
    let port = field("port").filter(|port| *port != "0" && field("state") == Some("online"))?;
    Some(Link { address: format!("{}:{port}", field("ip")?), acked: field("offset")?.parse().ok()? })
}

/// From CLIENT LIST. A Sentinel that has reconnected may be there twice.
fn talking_sentinels(clients: &str) -> usize {
    let sentinel = |line| {
        let id = field(line, ' ', "name")?.strip_prefix("sentinel-")?.strip_suffix("-cmd")?;
        (field(line, ' ', "idle")?.parse::<u64>().ok()? <= MOST_IDLE_SECONDS).then_some(id)
    };
    clients.lines().filter_map(sentinel).collect::<BTreeSet<_>>().len()
}

/// From CLUSTER NODES.
fn cluster_view(nodes: &str) -> Option<ClusterView> {
    let mut view = ClusterView::default();
    for line in nodes.lines() {
        let words: Vec<&str> = line.split(' ').collect();
        let [_, address, flags, _, ping_at, pong_at, _, link, slots @ ..] = &words[..] else { return None };
        let has = |wanted| flags.split(',').any(|flag| flag == wanted);
        if has("master") && !has("myself") && !slots.is_empty() {
            view.voters.push(Voter {
                is_connected: *link == "connected",
                unanswered_ping_at: Some(ping_at.parse().ok()?).filter(|at| *at != 0),
                last_pong_at: pong_at.parse().ok()?,
            });
        } else if has("nofailover") {
            view.never_promoted.push(address.split_once('@')?.0.into());
        }
    }
    Some(view)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_online_replica_with_a_port_is_a_link() {
        let online = link("ip=::1,port=7001,state=online,io-thread=2,offset=55,lag=0");
        assert_eq!(online, Some(Link { address: "::1:7001".into(), acked: 55 }));
        assert_eq!(link("ip=::1,port=0,state=online,offset=55,lag=0"), None);
        assert_eq!(link("ip=::1,port=7001,state=wait_bgsave,offset=0,lag=0"), None);
    }

    #[test]
    fn a_sentinel_talks_once_however_many_connections_it_has() {
        let clients = "id=1 name=sentinel-aa-cmd age=9 idle=0 lib-name=\n\
                       id=2 name=sentinel-aa-cmd age=9 idle=2\n\
                       id=3 name=sentinel-bb-cmd age=9 idle=3\n\
                       id=4 name= age=9 idle=0 lib-name=sentinel-cc-cmd\n";
        assert_eq!(talking_sentinels(clients), 1);
    }

    #[test]
    fn only_other_primaries_with_slots_vote() {
        let nodes = "a 127.0.0.1:1@11 myself,master - 0 0 1 connected 0-5\n\
                     b 127.0.0.1:2@12,host master,fail? - 70 60 2 disconnected 6 8-9\n\
                     c 127.0.0.1:3@13 master - 0 60 3 connected\n\
                     d 127.0.0.1:4@14 slave,nofailover a 0 60 1 connected\n";
        let voters = vec![Voter { is_connected: false, unanswered_ping_at: Some(70), last_pong_at: 60 }];
        assert_eq!(cluster_view(nodes), Some(ClusterView { voters, never_promoted: vec!["127.0.0.1:4".into()] }));
    }
}
