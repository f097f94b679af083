"""Fair, self-renewing distributed locks, on `redis.asyncio` and the Redis lock module."""

from .._core.errors import Deadlock, LockLost, LockTimeout
from .._core.options import Options
from ._locks import Hold, Lock, Locks
from ._redis_py import RedisPyLock

__all__ = ["Deadlock", "Hold", "Lock", "LockLost", "LockTimeout", "Locks", "Options", "RedisPyLock"]
