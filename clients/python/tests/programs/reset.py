"""Takes a lock on asyncio after something on the way to the server has reset the idle connection."""

import asyncio
import os
import socket
import struct

import redis.asyncio

from redis_lock_client.asyncio import Locks


async def main():
    async def pump(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)

    async def relay(reader, writer):
        writers.append(writer)
        upstream = await asyncio.open_connection("127.0.0.1", os.environ["PORT"])
        await asyncio.gather(pump(reader, upstream[1]), pump(upstream[0], writer))

    writers = []
    listener = await asyncio.start_server(relay, "127.0.0.1")
    async with Locks(redis.asyncio.Redis(host="127.0.0.1", port=listener.sockets[0].getsockname()[1])) as locks:
        for _ in range(2):
            async with locks.lock("k") as hold:
                await hold.call("INCR", "n")
            while writers:
                writer = writers.pop()
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                writer.close()
                await writer.wait_closed()
            # The loop needs a few turns to notice.
            for _ in range(10):
                await asyncio.sleep(0)


asyncio.run(main())
