"""Waits for a lock in an atexit handler."""

import atexit

from shop import locks


@atexit.register
def say_goodbye():
    with locks, locks.lock("k") as hold:
        hold.call("SET", "goodbye", 1)
