"""greenlets.py LIBRARY before|after [MODULE...] patches all but those modules, before or after the shop's import."""

import importlib
import sys

name, order, *unpatched = sys.argv[1:]
if order == "after":
    importlib.import_module("shop")
library = importlib.import_module(name)
patch = importlib.import_module("gevent.monkey").patch_all if name == "gevent" else library.monkey_patch
patch(**dict.fromkeys(unpatched, False))
shop = importlib.import_module("shop")
for greenlet in [library.spawn(shop.sell) for _ in range(5)]:
    greenlet.get() if name == "gevent" else greenlet.wait()
