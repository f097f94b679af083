//! One client's waiters, by lock and in order of arrival. The server decides who gets a lock; this only decides who
//! asks it next, and how.

use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures_util::task::AtomicWaker;

use crate::claim::{Claim, Key};
use crate::runtime::locked;

/// The front is walked at each grant, so it has a limit.
const SHORTEST_FRONT: usize = 8;
const LONGEST_FRONT: usize = 128;

pub(crate) struct Lines {
    index: Mutex<Index>,
    /// Only so many waiters of a lock have a rank.
    front: usize,
}

#[derive(Default)]
struct Index {
    by_key: BTreeMap<Key, BTreeMap<u64, Arc<Waiter>>>,
    by_token: HashMap<String, Arc<Waiter>>,
    arrivals: u64,
}

struct Waiter {
    claim: Arc<Claim>,
    is_blocking: AtomicBool,
    is_called: AtomicBool,
    waker: AtomicWaker,
}

impl Waiter {
    fn call(&self) {
        self.is_called.store(true, SeqCst);
        self.waker.wake();
    }
}

impl Lines {
    /// `blockers` is how many of one lock's waiters may have a connection.
    pub fn new(blockers: usize) -> Self {
        Self { index: Mutex::default(), front: blockers.clamp(SHORTEST_FRONT, LONGEST_FRONT) }
    }

    pub fn join(&self, claim: &Arc<Claim>) -> Spot<'_> {
        let (is_blocking, is_called, waker) = Default::default();
        let waiter = Arc::new(Waiter { claim: claim.clone(), is_blocking, is_called, waker });
        let mut index = locked(&self.index);
        index.arrivals += 1;
        let arrival = index.arrivals;
        index.by_key.entry(claim.key.clone()).or_default().insert(arrival, waiter.clone());
        Spot { lines: self, waiter, arrival, room: Box::new(|| 1), is_listed: false }
    }

    pub fn call(&self, token: &str) {
        let waiter = locked(&self.index).by_token.get(token).cloned();
        waiter.inspect(|waiter| waiter.call());
    }

    /// Calls all who might have missed a message.
    pub fn call_listed(&self) {
        let waiters: Vec<_> = locked(&self.index).by_token.values().cloned().collect();
        waiters.iter().for_each(|waiter| waiter.call());
    }

    /// Calls those at the front who are not blocking, but could: a waiter may while its rank is below the room left.
    pub fn call_front(&self, key: &[u8], room: impl FnOnce() -> usize) {
        let idle_in = |line: &BTreeMap<u64, Arc<Waiter>>| {
            let front = line.values().take(self.front).enumerate();
            let idle = front.filter(|(_, waiter)| !waiter.is_blocking.load(SeqCst));
            idle.map(|(rank, waiter)| (rank, waiter.clone())).collect::<Vec<_>>()
        };
        let Some(idle) = locked(&self.index).by_key.get(key).map(idle_in) else { return };
        let rooms = (1..=room()).rev();
        idle.iter().zip(rooms).take_while(|((rank, _), room)| rank < room).for_each(|((_, waiter), _)| waiter.call());
    }

    pub fn blocking(&self) -> Vec<Arc<Claim>> {
        let index = locked(&self.index);
        let waiters = index.by_key.values().flat_map(BTreeMap::values);
        waiters.filter(|waiter| waiter.is_blocking.load(SeqCst)).map(|waiter| waiter.claim.clone()).collect()
    }
}

/// A position in a line. When it is dropped, the others move up.
pub(crate) struct Spot<'a> {
    lines: &'a Lines,
    waiter: Arc<Waiter>,
    arrival: u64,
    /// Asked on leaving, for `call_front`.
    pub room: Box<dyn Fn() -> usize + Send + Sync>,
    is_listed: bool,
}

impl Spot<'_> {
    /// How many are ahead, or `usize::MAX` behind the front.
    pub fn rank(&self) -> usize {
        let index = locked(&self.lines.index);
        let mut front = index.by_key[&self.waiter.claim.key].keys().take(self.lines.front);
        front.position(|arrival| *arrival == self.arrival).unwrap_or(usize::MAX)
    }

    /// Comes before each call to the server, whose reply makes earlier calls to this waiter moot.
    pub fn begin_round(&self, is_blocking: bool) {
        self.waiter.is_blocking.store(is_blocking, SeqCst);
        self.waiter.is_called.store(false, SeqCst);
    }

    /// From now on it can be called by its token.
    pub fn list(&mut self) {
        if !std::mem::replace(&mut self.is_listed, true) {
            locked(&self.lines.index).by_token.insert(self.waiter.claim.token.clone(), self.waiter.clone());
        }
    }

    pub async fn called(&self) {
        poll_fn(|context| {
            self.waiter.waker.register(context.waker());
            if self.waiter.is_called.swap(false, SeqCst) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

impl Drop for Spot<'_> {
    fn drop(&mut self) {
        let (Claim { key, token, .. }, mut index) = (&*self.waiter.claim, locked(&self.lines.index));
        if self.is_listed {
            index.by_token.remove(token);
        }
        let Some(line) = index.by_key.get_mut(key) else { return };
        line.remove(&self.arrival);
        if line.is_empty() {
            index.by_key.remove(key);
        } else {
            drop(index);
            self.lines.call_front(key, &self.room);
        }
    }
}
