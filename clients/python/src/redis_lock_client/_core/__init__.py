"""All that the blocking and the asyncio face share.

    face -> acquisition, block -> lease -> call -> router -> node, mailbox -> adapter -> redis-py

The core is written as coroutines that await nothing but a `Runtime`. On asyncio they suspend as usual. With threads
every await blocks instead, so the caller's own thread runs a coroutine to its end in one step.

Three rules hold throughout:

1. Shared state is changed under the scheduler's one mutex, which is never held across an await.
2. A signal handler can raise at any call in the main thread. So steps are ordered such that stopping between two costs
   at worst a connection or a lease, and each clean-up can be run twice.
3. A token is never used again once a CANCEL for it may be on its way.
"""
