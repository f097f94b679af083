"""Old and new callers fight over one name. Prints who entered, and any overlap."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from redis import Redis
from redis_lock_client import Locks

client = Redis(host="127.0.0.1", port=int(os.environ["REDIS_PORT"]))
locks = Locks(client)
inside = threading.Lock()
entries, overlaps = [], []
deadline = time.monotonic() + 45


def changes_of_side():
    return sum(a != b for a, b in pairwise(entries.copy()))


def contend(side):
    while changes_of_side() < 200 and not overlaps and time.monotonic() < deadline:
        if side == "old":
            hold = client.lock("report", timeout=60, sleep=0.002)
        else:
            hold = locks.lock("report", wait=60)
        with hold:
            if not inside.acquire(blocking=False):
                overlaps.append(side)
                continue
            entries.append(side)
            time.sleep(0.002)
            inside.release()
        # Old callers get in only while no new one waits.
        time.sleep(random.uniform(0, 0.02))


with locks, ThreadPoolExecutor(4) as pool:
    list(pool.map(contend, ["old", "new", "old", "new"]))
print(len(overlaps), changes_of_side())
