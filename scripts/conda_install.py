"""conda_install.py PREFIX PACKAGE installs a program from conda-forge."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str, package: str) -> None:
    machine = VirtualPackage.detect()
    records = await solve(["conda-forge"], [package], virtual_packages=machine)
    await install(records, target_prefix=prefix, show_progress=False)


asyncio.run(main(*sys.argv[1:]))
# rattler's threads can still be using the interpreter, and crash a normal shutdown.
os._exit(0)
