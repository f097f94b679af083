//! From a command's arguments to its reply.

use std::ffi::c_int;

use super::api::{self, Context, Str, catch_panic, log_warning, raw};
use super::server::{Redis, reply_deliveries, reply_refusal};
use lock_core::command::parse::{self, Arguments};
use lock_core::command::reply::{self, Reply};
use lock_core::command::table::{self, Verb};
use lock_core::command::{Error, Quoted, deadlock_report, guarded};
use lock_core::engine::{Failure, Outcome};
use lock_core::lock::Name;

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
                serve(ctx, argv, $run);
                api::OK
            }
            entry
        }};
    }
    match verb {
        Verb::Acquire => entry!(acquire),
        Verb::Release => entry!(release),
        Verb::Renew => entry!(renew),
        Verb::Poll => entry!(poll),
        Verb::Cancel => entry!(cancel),
        Verb::Held => entry!(held),
        Verb::Info => entry!(info),
        Verb::Top => entry!(top),
        Verb::Token => entry!(new_token),
        Verb::Downgrade => entry!(downgrade),
        Verb::Call => entry!(call),
        Verb::Apply => entry!(apply),
    }
}

/// The server has checked the arity.
fn serve(ctx: Context, argv: &[Str], run: impl FnOnce(Context, &[Str]) -> Result<(), Error>) {
    match catch_panic(|| run(ctx, argv)) {
        Some(Ok(())) => {}
        Some(Err(Error::Refused(refusal))) => reply_refusal(ctx, refusal),
        Some(Err(error)) => ctx.reply_error(&error),
        None => ctx.reply_error(&"ERR internal error in the lock module: see the server's log"),
    }
}

#[inline(always)]
fn reply_outcome(ctx: Context, outcome: Outcome) {
    match outcome {
        Outcome::Number(number) => ctx.reply_integer(number),
        Outcome::Nil => ctx.reply_nil(),
        Outcome::Later => {}
        Outcome::InMailbox(mailbox) => ctx.reply_status(format!("LATER {mailbox}")),
    }
}

/// The server, the lock that a command names, and the arguments after its key.
fn open<'a>(ctx: Context, argv: &'a [Str<'a>]) -> (Redis<'a>, Name<'a>, impl Arguments<'a>) {
    let (redis, name) = Redis::in_command(ctx, argv[1]);
    (redis, name, argv[2..].iter().map(|argument| argument.bytes()))
}

fn acquire(ctx: Context, argv: &[Str]) -> Result<(), Error> {
    let (redis, name, arguments) = open(ctx, argv);
    let request = parse::acquire(arguments, &redis.module.settings.get(), &redis)?;
    match redis.module.engine.acquire(&redis, name, &request) {
        Ok(outcome) => reply_outcome(ctx, outcome),
        Err(Failure::Refused(refusal)) => return Err(refusal.into()),
        Err(Failure::Deadlock(deadlock)) => {
            deadlock_report(&deadlock).inspect(|line| log_warning(line));
            return Err(Error::deadlock(name.key, &deadlock));
        }
    }
    Ok(())
}

fn release(ctx: Context, argv: &[Str]) -> Result<(), Error> {
    let (redis, name, mut arguments) = open(ctx, argv);
    if redis.flags.is_replayed() {
        redis.module.engine.replay_release(&redis, name, parse::token(&mut arguments)?);
        ctx.reply_ok();
    } else {
        ctx.reply_integer(
            redis
                .module
                .engine
                .release(&redis, name, &parse::release(arguments, &redis.module.settings.get())?)?
                .into(),
        );
    }
    Ok(())
}

fn renew(ctx: Context, argv: &[Str]) -> Result<(), Error> {
    let (redis, name, arguments) = open(ctx, argv);
    let request = parse::renew(arguments, &redis.module.settings.get(), &redis)?;
    reply_outcome(ctx, redis.module.engine.renew(&redis, name, &request)?);
    Ok(())
}

fn poll(ctx: Context, argv: &[Str]) -> Result<(), Error> {
    let (redis, _, arguments) = open(ctx, argv);
    if let Some(deliveries) = redis.module.engine.poll(&redis, parse::poll(arguments)?)? {
        reply_deliveries(ctx, &deliveries);
    }
    Ok(())
}

fn cancel(ctx: Context, argv: &[Str]) -> Result<(), Error> {
    let (redis, name, mut arguments) = open(ctx, argv);
    ctx.reply_integer(redis.module.engine.cancel(&redis, name, parse::token(&mut arguments)?)?.into());
    Ok(())
}

fn downgrade(ctx: Context, argv: &[Str]) -> Result<(), Error> {
    let (redis, name, arguments) = open(ctx, argv);
    let (token, fence) = parse::downgrade(arguments)?;
    redis.module.engine.downgrade(&redis, name, token, fence)?;
    ctx.reply_ok();
    Ok(())
}

fn held(ctx: Context, argv: &[Str]) -> Result<(), Error> {
    let (redis, name, mut arguments) = open(ctx, argv);
    ctx.reply_integer(redis.module.engine.held(&redis, name, parse::token(&mut arguments)?)?.into());
    Ok(())
}

fn info(ctx: Context, argv: &[Str]) -> Result<(), Error> {
    let (redis, name, arguments) = open(ctx, argv);
    let count = parse::count(arguments, &table::INFO)?;
    Ok(redis.module.engine.inspect(&redis, name, |view| reply::info(view, count).map(|info| ctx.reply(&info)))?)
}

fn top(ctx: Context, argv: &[Str]) -> Result<(), Error> {
    let count = parse::count(argv[1..].iter().map(|argument| argument.bytes()), &table::TOP)?;
    let (redis, count) = (Redis::on_its_own(), count.unwrap_or(reply::DEFAULT_COUNT));
    Ok(redis.module.engine.top(&redis, ctx.db(), count, |locks| ctx.reply(&reply::top(locks)))?)
}

fn new_token(ctx: Context, _: &[Str]) -> Result<(), Error> {
    ctx.reply(&Reply::Bytes(uuid::Uuid::new_v4().to_string().as_bytes()));
    Ok(())
}

fn call(ctx: Context, argv: &[Str]) -> Result<(), Error> {
    let (redis, name, mut arguments) = open(ctx, argv);
    let (token, fence) = (parse::token(&mut arguments)?, parse::fence(&mut arguments)?);
    let line = &argv[4..];
    guarded::check(name.key, &arguments.collect::<Vec<_>>(), || ctx.keys_of(line))?;
    redis.module.engine.guard(&redis, name, token, fence)?;
    ctx.forward(line[0], &line[1..]);
    Ok(())
}

fn apply(ctx: Context, argv: &[Str]) -> Result<(), Error> {
    let (redis, name, _) = open(ctx, argv);
    if !redis.flags.is_replayed() {
        return Err(Error::invalid("LOCK.APPLY is internal: it is accepted only from a primary or the AOF"));
    }
    redis.module.engine.replay_change(&redis, name, argv[2].bytes()).map_err(|cause| {
        log_warning(&format!("a change to the lock {} was not applied: {cause}", Quoted(name.key)));
        Error::invalid(cause)
    })?;
    ctx.reply_ok();
    Ok(())
}
