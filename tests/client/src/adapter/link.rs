//! Blocking connections, which a source of the user's own makes.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, iter};

use redis::cluster::ClusterConnection;
use redis::{Cmd, Connection, ConnectionLike, RedisResult, Value};
use tokio::sync::oneshot;

use super::Source;
use crate::runtime::spawn_thread;

/// A connection whose replies can be given a time limit.
pub trait Link: ConnectionLike + Send {
    /// Limits each later read and write.
    fn set_timeout(&mut self, timeout: Duration) -> RedisResult<()>;

    /// The plain connection inside, if the client may use it directly. Only then can it pipeline.
    fn as_connection(&mut self) -> Option<&mut Connection> {
        None
    }
}

impl Link for Connection {
    fn set_timeout(&mut self, timeout: Duration) -> RedisResult<()> {
        self.set_read_timeout(Some(timeout)).and(self.set_write_timeout(Some(timeout)))
    }

    fn as_connection(&mut self) -> Option<&mut Connection> {
        Some(self)
    }
}

impl Link for ClusterConnection {
    fn set_timeout(&mut self, timeout: Duration) -> RedisResult<()> {
        self.set_read_timeout(Some(timeout)).and(self.set_write_timeout(Some(timeout)))
    }
}

type Job = (Cmd, oneshot::Sender<RedisResult<Value>>);

/// A thread that owns one link, and ends when this is dropped.
pub(super) struct LinkThread(mpsc::Sender<Job>);

impl LinkThread {
    pub async fn start(source: Arc<dyn Source>, connect_limit: Duration, reply_limit: Duration) -> RedisResult<Self> {
        let ((jobs, queue), (report, connected)) = (mpsc::channel(), oneshot::channel());
        spawn_thread(move || {
            let link = source.connect(connect_limit).and_then(|mut link| link.set_timeout(reply_limit).map(|()| link));
            let _ = report.send(link.as_ref().map(drop).map_err(Clone::clone));
            link.ok().and_then(|mut link| serve(&mut *link, &queue));
        })?;
        connected.await.map_err(|_| io::Error::other("the source panicked"))?.map(|()| Self(jobs))
    }

    /// `None` if the link has failed.
    pub async fn send(&self, command: Cmd) -> Option<RedisResult<Value>> {
        let (reply, replied) = oneshot::channel();
        self.0.send((command, reply)).ok()?;
        replied.await.ok()
    }
}

fn serve(link: &mut dyn Link, queue: &mpsc::Receiver<Job>) -> Option<()> {
    loop {
        let room = if link.as_connection().is_some() { usize::MAX } else { 0 };
        let jobs = iter::once(queue.recv().ok()?).chain(queue.try_iter().take(room));
        let jobs: Vec<Job> = jobs.filter(|(_, reply)| !reply.is_closed()).collect();
        if let Some(connection) = link.as_connection().filter(|_| !jobs.is_empty()) {
            let packed: Vec<u8> = jobs.iter().flat_map(|(command, _)| command.get_packed_command()).collect();
            connection.send_packed_command(&packed).ok()?;
        }
        for (command, reply) in jobs {
            let result = match link.as_connection() {
                Some(connection) => next_reply(connection),
                None => link.req_command(&command).or_else(|error| Ok(Value::ServerError(error.try_into()?))),
            };
            let is_broken = result.is_err();
            let _ = reply.send(result);
            (!is_broken).then_some(())?;
        }
    }
}

fn next_reply(connection: &mut Connection) -> RedisResult<Value> {
    loop {
        match connection.recv_response() {
            Ok(Value::Push { .. }) => {}
            reply => return reply,
        }
    }
}
