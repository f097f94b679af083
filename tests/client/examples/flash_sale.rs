//! A flash sale: processes with several threads each sell 100 items by read-then-write, one order per user.
//!
//! It starts its own server, and exits with an error unless every round ends as it should.

use std::collections::HashSet;
use std::error::Error;
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, thread};

use clap::{Parser, ValueEnum};
use lock_harness::{Process, Server, wait_until};
use redis::{Cmd, Commands, Connection, cmd};
use redis_lock_client::{Client, Lease, WriteGuard};

const ITEMS: usize = 100;
const USERS: usize = 300;
const PROCESSES: usize = 4;
const THREADS: usize = 4;

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Protection {
    None,
    Lock,
    GuardedWrites,
}

/// Given only to the buyer processes.
#[derive(Parser)]
struct Buyer {
    url: String,
    protection: Protection,
    /// Takes the lock, reads the stock, and stalls past its lease before it writes.
    #[arg(long)]
    stalls: bool,
}

fn main() -> Outcome<ExitCode> {
    if env::args_os().len() > 1 {
        Buyer::parse().run()?;
        return Ok(ExitCode::SUCCESS);
    }
    let server = Server::start();
    println!("{ITEMS} items, {PROCESSES} processes of {THREADS} threads, one order per user\n");
    println!("{:<40} {:>5} {:>11}  result", "round", "sold", "duplicates");
    let mut is_as_expected = true;
    for (title, protection, has_stall, should_be_exact) in [
        ("no lock", "none", false, false),
        ("lock", "lock", false, true),
        ("lock, a buyer stalls: plain write", "lock", true, false),
        ("lock, a buyer stalls: LOCK.CALL", "guarded-writes", true, true),
    ] {
        let orders = sale(&server, protection, has_stall)?;
        let duplicates = orders.len() - orders.iter().collect::<HashSet<_>>().len();
        let is_exact = orders.len() == ITEMS && duplicates == 0;
        println!("{title:<40} {:>5} {duplicates:>11}  {}", orders.len(), if is_exact { "exact" } else { "oversold" });
        is_as_expected &= if should_be_exact { is_exact } else { orders.len() > ITEMS };
    }
    Ok(if is_as_expected { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns the user of each order.
fn sale(server: &Server, protection: &str, has_stall: bool) -> Outcome<Vec<usize>> {
    let mut shop = server.client().get_connection()?;
    cmd("FLUSHALL").exec(&mut shop)?;
    shop.set::<_, _, ()>("stock", ITEMS)?;
    let this = env::current_exe()?;
    let start = |extra: &[&str]| Process::spawn(Command::new(&this).args([&server.url(), protection]).args(extra));
    let mut buyers = Vec::new();
    if has_stall {
        buyers.push(start(&["--stalls"]));
        wait_until("the slow buyer has read the stock", || shop.exists("stalling").unwrap_or(false));
    }
    buyers.extend((0..PROCESSES).map(|_| start(&[])));
    for mut buyer in buyers {
        buyer.0.wait()?.success().then_some(()).ok_or("a buyer failed")?;
    }
    Ok(shop.lrange("orders", 0, -1)?)
}

impl Buyer {
    fn run(&self) -> Outcome {
        let source = redis::Client::open(&*self.url)?;
        let locks = Client::new(source.clone());
        if self.stalls {
            return self.stall(&locks, &mut source.get_connection()?);
        }
        thread::scope(|scope| {
            let threads: Vec<_> =
                (0..THREADS).map(|_| scope.spawn(|| self.shop(&locks, &mut source.get_connection()?))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a buyer panicked")?)
        })
    }

    /// Every thread tries every user, as if each user had pressed the button many times.
    fn shop(&self, locks: &Client, shop: &mut Connection) -> Outcome {
        let lock = locks.handle("sale");
        for user in 0..USERS {
            let guard = (self.protection != Protection::None).then(|| lock.lock()).transpose()?;
            let stock: usize = shop.get("stock")?;
            if stock == 0 {
                break;
            }
            if shop.lpos::<_, _, Option<usize>>("orders", user, Default::default())?.is_none() {
                // Taking the payment.
                thread::sleep(Duration::from_millis(1));
                self.order(guard.as_ref(), shop, stock, user)?;
            }
        }
        Ok(())
    }

    fn stall(&self, locks: &Client, shop: &mut Connection) -> Outcome {
        let lock = locks.handle("sale");
        let guard =
            lock.try_lock_for(Duration::ZERO, Lease::Fixed(Duration::from_millis(500)))?.ok_or("the lock is taken")?;
        let stock: usize = shop.get("stock")?;
        shop.set::<_, _, ()>("stalling", 1)?;
        wait_until("the others have bought half", || shop.llen("orders").is_ok_and(|sold: usize| sold >= ITEMS / 2));
        match self.order(Some(&guard), shop, stock, USERS) {
            Err(error) if matches!(error.downcast_ref(), Some(redis_lock_client::Error::Lost)) => Ok(()),
            outcome => outcome,
        }
    }

    fn order(&self, guard: Option<&WriteGuard>, shop: &mut Connection, stock: usize, user: usize) -> Outcome {
        for write in [Cmd::set("stock", stock - 1), Cmd::rpush("orders", user)] {
            match guard.filter(|_| self.protection == Protection::GuardedWrites) {
                Some(guard) => guard.call::<()>(&write)?,
                None => write.exec(shop)?,
            }
        }
        Ok(())
    }
}
