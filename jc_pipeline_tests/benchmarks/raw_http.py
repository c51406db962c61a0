"""HTTP on bare sockets, as cheap as can be, so that the proxy is what is timed."""

import asyncio
import re
import subprocess
import sys
from contextlib import contextmanager, suppress

import uvloop

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


async def read_message(reader):
    """The head and body of a request or a reply."""
    head = await reader.readuntil(b"\r\n\r\n")
    return head, await reader.readexactly(int(length[1])) if (length := _LENGTH.search(head)) else b""


def serve(respond):
    """Print the port, and for each request write the pieces that `respond(head, body)` gives."""

    async def answer(reader, writer):
        with suppress(EOFError, ConnectionError):
            while True:
                for piece in respond(*await read_message(reader)):
                    writer.write(piece)
        writer.close()

    async def listen():
        server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024)
        print(server.sockets[0].getsockname()[1], flush=True)
        await server.serve_forever()

    uvloop.run(listen())


@contextmanager
def serving(module_name):
    """The port of a process that runs that module, which calls `serve`."""
    with subprocess.Popen([sys.executable, "-m", module_name], stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()
