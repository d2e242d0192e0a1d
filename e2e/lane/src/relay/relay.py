"""The program of the relay Pod. It listens for other Pods, and the lane fetches their connections by port-forward.

The lane connects to the control port, which only a port-forward can reach, and sends one line:

    listen PORT    The relay answers `ok`, and then one number for each connection to PORT, until the lane hangs up.
    accept NUMBER  From here on, this connection is that one's other end.
"""

import asyncio
import contextlib
import itertools
import sys

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

HEARTBEAT_SECONDS = 5
FETCH_SECONDS = 30
CHUNK = 1 << 18

numbers = itertools.count()
unfetched: dict[int, Connection] = {}
servers: dict[int, asyncio.Server] = {}


def drop(number: int) -> None:
    if connection := unfetched.pop(number, None):
        connection[1].close()


async def listen(port: int, lane: Connection) -> None:
    def announce(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        number = next(numbers)
        unfetched[number] = (reader, writer)
        asyncio.get_running_loop().call_later(FETCH_SECONDS, drop, number)
        lane[1].write(f"{number}\n".encode())

    # The forward of an earlier order may have dropped without a word.
    if earlier := servers.pop(port, None):
        earlier.close()
    server = servers[port] = await asyncio.start_server(announce, port=port, limit=CHUNK)
    lane[1].write(b"ok\n")
    hung_up = asyncio.create_task(lane[0].read())
    try:
        while not (await asyncio.wait([hung_up], timeout=HEARTBEAT_SECONDS))[0]:
            lane[1].write(b"\n")
    finally:
        server.close()


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(CHUNK):
        writer.write(data)
        await writer.drain()
    writer.write_eof()


async def accept(number: int, lane: Connection) -> None:
    pod = unfetched.pop(number)
    with contextlib.closing(pod[1]):
        await asyncio.gather(copy(pod[0], lane[1]), copy(lane[0], pod[1]))


async def obey(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer):
        try:
            order, number = (await reader.readline()).split()
            await {b"listen": listen, b"accept": accept}[order](int(number), (reader, writer))
        except (OSError, KeyError, ValueError) as error:
            print(repr(error), file=sys.stderr)


async def main(control_port: int) -> None:
    await (await asyncio.start_server(obey, "127.0.0.1", control_port, limit=CHUNK)).serve_forever()


asyncio.run(main(int(sys.argv[1])))
