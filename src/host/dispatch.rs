//! From a command's arguments to its reply.

use std::cell::RefMut;
use std::ffi::c_int;

use super::api::{self, Content, Context, Slot, Str, raw, shielded};
use super::commit::{self, Subject};
use super::state::{Engine, MODULE, Module};
use super::{call, replay};
use crate::command::Error;
use crate::command::parse::{self, Arguments};
use crate::command::reply::{self, Reply};
use crate::command::table::Verb;
use crate::lock::{Acquired, Conditions, Holds, Lock, Millis, Name, Queue, Refusal, Tie, live_hold};

type Handler = unsafe extern "C" fn(*mut raw::RedisModuleCtx, *mut *mut raw::RedisModuleString, c_int) -> c_int;

pub fn handler(verb: Verb) -> Handler {
    macro_rules! entry {
        ($run:expr) => {{
            unsafe extern "C" fn entry(
                ctx: *mut raw::RedisModuleCtx,
                argv: *mut *mut raw::RedisModuleString,
                argc: c_int,
            ) -> c_int {
                // SAFETY: the server keeps the context and the arguments until the command returns.
                let (ctx, argv) = unsafe { (Context::from_raw(ctx), Str::from_argv(argv, argc)) };
                serve(Request { module: &MODULE, ctx, argv }, $run);
                api::OK
            }
            entry
        }};
    }
    match verb {
        Verb::Acquire => entry!(acquire),
        Verb::Release => entry!(release),
        Verb::Renew => entry!(renew),
        Verb::Cancel => entry!(cancel),
        Verb::Held => entry!(held),
        Verb::Info => entry!(info),
        Verb::Token => entry!(new_token),
        Verb::Downgrade => entry!(downgrade),
        Verb::Call => entry!(call::guarded),
        Verb::Apply => entry!(replay::apply),
    }
}

#[inline]
fn serve(request: Request, run: impl FnOnce(Request) -> Result<(), Error>) {
    match shielded(|| run(request)) {
        Some(Ok(())) => {}
        Some(Err(error)) => {
            request.module.stats.count_error(&error);
            request.ctx.reply_error(&error);
        }
        None => request.ctx.reply_error(&"ERR internal error in the lock module: see the server's log"),
    }
}

/// A command whose arity the server has checked.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub module: &'a Module,
    pub ctx: Context,
    pub argv: &'a [Str<'a>],
}

/// A lock as a reading command sees it.
pub struct View<'a> {
    pub holds: &'a Holds,
    pub queue: &'a Queue,
    pub conditions: Conditions,
    pub key_expiry: Option<Millis>,
}

impl<'a> Request<'a> {
    #[inline]
    pub fn after_key(self) -> impl Arguments<'a> {
        self.argv[2..].iter().map(|argument| argument.bytes())
    }

    #[inline]
    fn subject(self) -> Subject<'a> {
        Subject { name: Name { db: self.ctx.db(), key: self.argv[1].bytes() }, key: self.argv[1], releaser: None }
    }

    #[inline]
    fn engine(self) -> Result<RefMut<'a, Engine>, Error> {
        let engine = self.module.engine.try_borrow_mut();
        engine.map_err(|_| Error::invalid("a lock command cannot run inside another's keyspace event"))
    }

    /// A writable replica would run the command too.
    #[inline]
    pub fn require_primary(self) -> Result<(), Refusal> {
        if self.ctx.flags().is_primary() { Ok(()) } else { Err(Refusal::NotPrimary) }
    }

    /// The server routed the command here and did not postpone it, so the key may be written.
    #[inline]
    fn change<T>(self, decide: impl FnOnce(&mut Lock) -> Result<T, Refusal>) -> Result<T, Error> {
        self.require_primary()?;
        Ok(commit::step(self.module, &mut *self.engine()?, self.ctx, self.subject(), decide)?)
    }

    /// The timer cannot send ASKING, so it could not renew or release in a slot that is still being imported.
    fn require_timer_for(self, tie: Option<Tie>) -> Result<(), Refusal> {
        if tie.is_none() || !self.ctx.flags().is_cluster() {
            return Ok(());
        }
        let timer = self.module.own_context();
        timer.select(self.ctx.db());
        if timer.slot_of(self.argv[1]) == Slot::Elsewhere { Err(Refusal::SlotUnavailable) } else { Ok(()) }
    }

    /// Writes nothing, so it is safe on a replica and during a pause.
    pub fn inspect<T>(self, look: impl FnOnce(View) -> Result<T, Refusal>) -> Result<T, Error> {
        let mut engine = self.engine()?;
        let mut key = self.module.read_key(self.ctx, self.argv[1]);
        self.module.inbox.deliver(&mut engine);
        let name = self.subject().name;
        let entry = engine.registry.get(name);
        let key_expiry = key.expiry();
        let content = key.content();
        let conditions = self.module.conditions(&content);
        let (no_holds, no_queue) = (Holds::default(), Queue::default());
        let holds = match content {
            Content::Lock(holds) => holds,
            Content::Missing => engine.registry.evicted.get(name).unwrap_or(&no_holds),
            Content::String | Content::Other => &no_holds,
        };
        Ok(look(View { holds, queue: entry.map_or(&no_queue, |entry| &entry.queue), conditions, key_expiry })?)
    }
}

fn acquire(request: Request) -> Result<(), Error> {
    let Request { module, ctx, .. } = request;
    let acquire = parse::acquire(request.after_key(), &module.settings.get(), &ctx)?;
    request.require_timer_for(acquire.terms.tie)?;
    match request.change(|lock| lock.acquire(&acquire))? {
        Acquired::Granted(fence) => ctx.reply_integer(fence.0),
        Acquired::Busy => {
            module.stats.refused.add(1);
            ctx.reply_nil();
        }
        Acquired::Blocked(connection, ticket) => {
            request.engine()?.blocked.block(ctx, connection, request.subject().name.into(), ticket);
        }
    }
    Ok(())
}

fn release(request: Request) -> Result<(), Error> {
    let parse::Release { token, depth, fence } = parse::release(request.after_key())?;
    let Request { module, ctx, .. } = request;
    match ctx.flags() {
        flags if flags.is_replayed() => {
            replay::release(request, token);
            return Ok(());
        }
        flags if !flags.is_primary() => return Err(Refusal::NotPrimary.into()),
        _ => {}
    }
    let subject = Subject { releaser: Some(token), ..request.subject() };
    let left = commit::step(module, &mut *request.engine()?, ctx, subject, |lock| lock.release(token, depth, fence))?;
    ctx.reply_integer(left.into());
    Ok(())
}

fn renew(request: Request) -> Result<(), Error> {
    let settings = request.module.settings.get();
    let parse::Renew { token, ttl_ms, fence, tie } = parse::renew(request.after_key(), &settings, &request.ctx)?;
    request.require_timer_for(tie)?;
    request.ctx.reply_integer(request.change(|lock| lock.renew(token, ttl_ms, fence, tie))?);
    Ok(())
}

fn cancel(request: Request) -> Result<(), Error> {
    let token = parse::token(&mut request.after_key())?;
    request.ctx.reply_integer(request.change(|lock| lock.cancel(token))?.into());
    Ok(())
}

fn downgrade(request: Request) -> Result<(), Error> {
    let (token, fence) = parse::downgrade(request.after_key())?;
    request.change(|lock| lock.downgrade(token, fence))?;
    request.ctx.reply_ok();
    Ok(())
}

fn held(request: Request) -> Result<(), Error> {
    let token = parse::token(&mut request.after_key())?;
    let depth = request.inspect(|view| match live_hold(view.holds, &view.conditions, token, None) {
        Err(Refusal::NotHeld(_)) => Ok(0),
        hold => hold.map(|hold| hold.depth),
    })?;
    request.ctx.reply_integer(depth.into());
    Ok(())
}

fn info(request: Request) -> Result<(), Error> {
    request.inspect(|view| {
        reply::info(view.holds, view.queue, &view.conditions, view.key_expiry).map(|info| request.ctx.reply(&info))
    })
}

fn new_token(request: Request) -> Result<(), Error> {
    request.ctx.reply(&Reply::Bytes(uuid::Uuid::new_v4().to_string().as_bytes()));
    Ok(())
}
