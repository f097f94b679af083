"""Decorates a method whose annotation names its own class, as Python 3.14 allows."""

from shop import locks


class Account:
    @locks.lock(lambda name: name)
    def merge(self, name: str, other: Account):  # noqa: F821
        return locks.is_locked(name)


assert Account().merge("k", None)
