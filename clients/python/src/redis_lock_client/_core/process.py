"""Tells a process from those that it was forked from."""

import os

# A descendant can get the pid of an ancestor that has ended. The pid is for servers that fork without Python's hooks.
_forks = 0


def current_process() -> tuple[int, int]:
    return os.getpid(), _forks


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)
