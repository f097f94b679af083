//! The async face. Each owner is a task with an `Owner`, and all run on one thread, so a method that blocked would show.

use std::collections::HashMap;
use std::future::pending;
use std::thread;

use redis_lock_client::aio::{Client, Guard, Owner};
use redis_lock_client::{Error, Permit, Read, Result, Source, Terms, Validity, Write, redis};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::Face;
use crate::protocol::{AnyTerms, Op, Outcome, Request, called, checked, emit, reply};

/// A request, and the signal to cancel it.
type Cancellable = (Request, oneshot::Receiver<()>);

pub struct Tasks {
    runtime: Handle,
    client: Option<Client>,
    owners: HashMap<String, mpsc::UnboundedSender<Cancellable>>,
    /// For each owner's acquisitions that have not ended.
    cancellers: HashMap<u64, oneshot::Sender<()>>,
}

impl Tasks {
    pub fn new() -> Self {
        let runtime = Builder::new_current_thread().enable_time().build().expect("a runtime");
        let handle = runtime.handle().clone();
        thread::spawn(move || runtime.block_on(pending::<()>()));
        Self { runtime: handle, client: None, owners: HashMap::new(), cancellers: HashMap::new() }
    }

    fn client(&self) -> Client {
        self.client.clone().expect("it is open")
    }
}

impl Face for Tasks {
    fn lacks(&self) -> Value {
        json!({"redlock": "only the blocking client has it"})
    }

    fn open(&mut self, source: impl Source, request: &Request) {
        let client = Client::with_options(source, request.options()).with_prefix(&request.prefix);
        self.client = Some(request.label.as_deref().into_iter().fold(client, Client::with_label));
    }

    fn open_redlock(&mut self, _: Vec<redis::Client>, _: &Request) {
        unreachable!("it is declared as lacking");
    }

    fn hand_to_owner(&mut self, request: Request) {
        let (canceller, cancelled) = oneshot::channel();
        if request.op == Op::Acquire {
            if self.cancellers.len() == self.cancellers.capacity() {
                self.cancellers.retain(|_, canceller| !canceller.is_closed());
            }
            self.cancellers.insert(request.id, canceller);
        }
        let start = || {
            let (requests, inbox) = mpsc::unbounded_channel();
            self.runtime.spawn(run_owner(self.client.clone().expect("it is open"), inbox));
            requests
        };
        let owner = self.owners.entry(request.owner.clone()).or_insert_with(start);
        owner.send((request, cancelled)).expect("an owner does not panic");
    }

    fn cancel(&mut self, id: u64) {
        // It may be too late.
        let _ = self.cancellers.remove(&id).map(|canceller| canceller.send(()));
    }

    fn is_locked(&self, key: &str) -> Result<bool> {
        self.runtime.block_on(self.client().is_locked(key))
    }

    fn shut_down(&self, id: u64) {
        let client = self.client();
        self.runtime.spawn(async move {
            client.close().await;
            reply(id, Ok(json!({})));
        });
    }

    fn burst(&self, request: Request) {
        let (client, AnyTerms::Write(terms)) = (self.client(), request.terms()) else { panic!("it is not exclusive") };
        let take = move |key| {
            let client = client.clone();
            async move { client.acquire(key, terms).await?.release().await }
        };
        self.runtime.spawn(async move {
            let outcomes = request.keys.into_iter().map(take).collect::<JoinSet<_>>().join_all().await;
            reply(request.id, outcomes.into_iter().collect::<Result<()>>().map(|()| json!({})));
        });
    }

    fn close(&mut self) {
        self.owners.clear();
        if let Some(client) = self.client.take() {
            self.runtime.block_on(client.close());
        }
    }
}

enum Guards<'a> {
    Write(Vec<Guard<'a, Write>>),
    Read(Vec<Guard<'a, Read>>),
    Permit(Vec<Guard<'a, Permit>>),
    /// A downgrade failed, and took the guard with it.
    Gone,
}

type Taken<'a> = (Guards<'a>, Vec<Validity>, Option<u64>);

async fn run_owner(client: Client, mut inbox: mpsc::UnboundedReceiver<Cancellable>) {
    let (mut owner, mut stack) = (client.owner(), Vec::new());
    while let Some((request, cancelled)) = inbox.recv().await {
        let outcome = tokio::select! {
            outcome = run(&mut owner, &mut stack, &request) => outcome,
            Ok(()) = cancelled => Ok(json!({"error": "cancelled", "message": "its future was dropped"})),
        };
        reply(request.id, outcome);
    }
}

async fn run<'a>(owner: &mut Owner<'a>, stack: &mut Vec<(Guards<'a>, Vec<Validity>)>, request: &Request) -> Outcome {
    match (request.op, stack.last_mut()) {
        (Op::Acquire | Op::Hoard, _) => {
            let (guards, validities, fence) = match request.terms() {
                AnyTerms::Write(terms) => take(owner, request, terms, Guards::Write).await,
                AnyTerms::Read(terms) => take(owner, request, terms, Guards::Read).await,
                AnyTerms::Permit(terms) => take(owner, request, terms, Guards::Permit).await,
            }?;
            for validity in validities.iter().filter(|_| request.op == Op::Acquire) {
                tokio::spawn(report_loss(request.id, validity.clone()));
            }
            stack.push((guards, validities));
            return Ok(request.granted(fence));
        }
        (Op::Check, Some((_, validities))) => return Ok(checked(validities)),
        (Op::Call, Some((Guards::Write(guards), _))) => return guards[0].call(&request.command()).await.map(called),
        (Op::Downgrade, Some((top, _))) => {
            let Guards::Write(mut guards) = std::mem::replace(top, Guards::Gone) else { panic!("it is not exclusive") };
            *top = Guards::Read(vec![guards.remove(0).downgrade().await?]);
        }
        (Op::Release, Some(_)) => match stack.pop().expect("there is a top").0 {
            Guards::Write(guards) => release(guards).await?,
            Guards::Read(guards) => release(guards).await?,
            Guards::Permit(guards) => release(guards).await?,
            Guards::Gone => return Err(Error::Lost),
        },
        // A task inherits nothing, so the child may as well start at its first request.
        (Op::Spawn, _) => {}
        _ => panic!("request {} does not fit the owner's holds", request.id),
    }
    Ok(json!({}))
}

async fn take<'a, Access>(
    owner: &mut Owner<'a>,
    request: &Request,
    terms: Terms<Access>,
    wrap: fn(Vec<Guard<'a, Access>>) -> Guards<'a>,
) -> Result<Taken<'a>> {
    let mut guards = Vec::new();
    if request.op == Op::Acquire && request.key.is_none() {
        guards = owner.acquire_all(&request.keys, terms).await?;
    } else {
        for key in request.key.iter().chain(&request.keys) {
            guards.push(owner.acquire(key, terms).await?);
        }
    }
    let (validities, fence) = (guards.iter().map(Guard::validity).collect(), guards.first().map(Guard::fence));
    Ok((wrap(guards), validities, fence))
}

async fn release<Access>(guards: Vec<Guard<'_, Access>>) -> Result<()> {
    let mut outcome = Ok(());
    for guard in guards {
        outcome = outcome.and(guard.release().await);
    }
    outcome
}

async fn report_loss(id: u64, validity: Validity) {
    validity.ended().await;
    emit(json!({"lost": id}));
}
