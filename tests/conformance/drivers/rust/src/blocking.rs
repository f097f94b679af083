//! The blocking face. Each owner is a thread with an `Owner`.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use redis_lock_client::{
    Client, Error, Guard, Lease, Owner, Permit, Read, Redlock, RedlockGuard, Result, Source, Terms, Validity, Write,
    redis,
};
use serde_json::{Value, json};

use crate::Face;
use crate::protocol::{AnyTerms, Op, Outcome, Request, called, checked, emit, reply};

#[derive(Default)]
pub struct Threads {
    library: Option<Library>,
    owners: HashMap<String, Sender<Request>>,
}

#[derive(Clone)]
enum Library {
    Client(Client),
    Redlock(Redlock, Lease),
}

impl Threads {
    fn client(&self) -> Client {
        let Some(Library::Client(client)) = &self.library else { panic!("no client is open") };
        client.clone()
    }
}

impl Face for Threads {
    fn lacks(&self) -> Value {
        json!({"cancel": "a thread cannot be interrupted; closing the client ends all its waits", "burst": "each wait takes a thread"})
    }

    fn open(&mut self, source: impl Source, request: &Request) {
        let client = Client::with_options(source, request.options()).with_prefix(&request.prefix);
        self.library = Some(Library::Client(request.label.as_deref().into_iter().fold(client, Client::with_label)));
    }

    fn open_redlock(&mut self, nodes: Vec<redis::Client>, request: &Request) {
        let redlock = Redlock::new(nodes, request.options());
        self.library = Some(Library::Redlock(redlock, request.usual_lease()));
    }

    fn hand_to_owner(&mut self, request: Request) {
        let start = || {
            let (library, (requests, inbox)) = (self.library.clone().expect("it is open"), mpsc::channel());
            thread::spawn(move || match library {
                Library::Client(client) => run_owner(&client.owner(), inbox),
                Library::Redlock(redlock, lease) => run_redlock(&redlock, lease, inbox),
            });
            requests
        };
        self.owners.entry(request.owner.clone()).or_insert_with(start).send(request).expect("an owner does not panic");
    }

    fn cancel(&mut self, _: u64) {
        unreachable!("it is declared as lacking");
    }

    fn is_locked(&self, key: &str) -> Result<bool> {
        self.client().is_locked(key)
    }

    fn shut_down(&self, id: u64) {
        let client = self.client();
        thread::spawn(move || {
            client.close();
            reply(id, Ok(json!({})));
        });
    }

    fn burst(&self, _: Request) {
        unreachable!("it is declared as lacking");
    }

    fn close(&mut self) {
        self.owners.clear();
        if let Some(Library::Client(client)) = self.library.take() {
            client.close();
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

fn run_owner(owner: &Owner, inbox: Receiver<Request>) {
    let mut stack = Vec::new();
    for request in inbox {
        reply(request.id, run(owner, &mut stack, &request));
    }
}

fn run<'a>(owner: &'a Owner, stack: &mut Vec<(Guards<'a>, Vec<Validity>)>, request: &Request) -> Outcome {
    match (request.op, stack.last_mut()) {
        (Op::Acquire | Op::Hoard, _) => {
            let (guards, validities, fence) = match request.terms() {
                AnyTerms::Write(terms) => take(owner, request, terms, Guards::Write),
                AnyTerms::Read(terms) => take(owner, request, terms, Guards::Read),
                AnyTerms::Permit(terms) => take(owner, request, terms, Guards::Permit),
            }?;
            validities
                .iter()
                .filter(|_| request.op == Op::Acquire)
                .for_each(|one| report_loss(request.id, one.clone()));
            stack.push((guards, validities));
            return Ok(request.granted(fence));
        }
        (Op::Check, Some((_, validities))) => return Ok(checked(validities)),
        (Op::Call, Some((Guards::Write(guards), _))) => return guards[0].call(&request.command()).map(called),
        (Op::Downgrade, Some((top, _))) => {
            let Guards::Write(guards) = std::mem::replace(top, Guards::Gone) else { panic!("it is not exclusive") };
            *top = Guards::Read(guards.into_iter().map(Guard::downgrade).collect::<Result<_>>()?);
        }
        (Op::Release, Some(_)) => match stack.pop().expect("there is a top").0 {
            Guards::Write(guards) => release(guards)?,
            Guards::Read(guards) => release(guards)?,
            Guards::Permit(guards) => release(guards)?,
            Guards::Gone => return Err(Error::Lost),
        },
        // A thread inherits nothing, so the child may as well start at its first request.
        (Op::Spawn, _) => {}
        _ => panic!("request {} does not fit the owner's holds", request.id),
    }
    Ok(json!({}))
}

fn take<'a, Access>(
    owner: &'a Owner,
    request: &Request,
    terms: Terms<Access>,
    wrap: fn(Vec<Guard<'a, Access>>) -> Guards<'a>,
) -> Result<Taken<'a>> {
    let guards = match &request.key {
        Some(key) => vec![owner.acquire(key, terms)?],
        None if request.op == Op::Acquire => owner.acquire_all(&request.keys, terms)?,
        None => request.keys.iter().map(|key| owner.acquire(key, terms)).collect::<Result<_>>()?,
    };
    let (validities, fence) = (guards.iter().map(Guard::validity).collect(), guards.first().map(Guard::fence));
    Ok((wrap(guards), validities, fence))
}

/// After an error, the rest are released by being dropped.
fn release<Access>(guards: Vec<Guard<Access>>) -> Result<()> {
    guards.into_iter().try_for_each(Guard::release)
}

fn run_redlock(redlock: &Redlock, usual_lease: Lease, inbox: Receiver<Request>) {
    let mut stack: Vec<RedlockGuard> = Vec::new();
    let mut run = |request: &Request| match request.op {
        Op::Acquire => {
            let (key, (wait, lease)) = (request.key.as_ref().expect("one key"), request.wait_and_lease());
            let outcome = redlock.try_lock_for(key, wait.unwrap_or(Duration::MAX), lease.unwrap_or(usual_lease));
            let guard = outcome?.ok_or(Error::Busy)?;
            report_loss(request.id, guard.validity());
            stack.push(guard);
            Ok(json!({}))
        }
        Op::Check => Ok(checked(&[stack.last().expect("a hold").validity()])),
        Op::Release => stack.pop().expect("a hold").release().map(|()| json!({})),
        _ => panic!("Redlock has nothing for request {}", request.id),
    };
    inbox.into_iter().for_each(|request| reply(request.id, run(&request)));
}

fn report_loss(id: u64, validity: Validity) {
    thread::spawn(move || validity.wait_for_end(Duration::MAX).then(|| emit(json!({"lost": id}))));
}
