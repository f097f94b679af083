"""A program for gunicorn, Celery or bare greenlets. It makes its Locks when it is imported, as most programs do."""

import os
import time

import redis

from redis_lock_client import Locks

PORT = int(os.environ["PORT"])
locks = Locks(redis.Redis("127.0.0.1", PORT), lease=4.5)

if os.environ.get("LOCK_AT_IMPORT"):
    with locks.lock("migration"):
        pass


def sell():
    """Notes how many were inside with it. The first stays until its lease has been renewed."""
    client = redis.Redis("127.0.0.1", PORT)
    # The others ask only once it is held, when a mistaken owner would re-enter.
    if client.incr("arrivals") > 1:
        while not client.exists("turns"):
            time.sleep(0.01)
    with client, locks.lock("stock") as hold, locks.lock("stock", wait=0):
        inside = client.incr("inside")
        if hold.call("INCR", "turns") == 1:
            remaining = hold.remaining()
            while remaining >= (remaining := hold.remaining()) > 0:
                time.sleep(0.01)
        time.sleep(0.01)
        client.decr("inside")
        client.rpush("seen", inside)


def application(environ, start_response):
    sell()
    start_response("200 OK", [])
    return [b"sold"]
