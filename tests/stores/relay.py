"""A loopback relay in front of a test's Postgres, which can lose the server's answers."""

import asyncio
from urllib.parse import urlsplit


class Relay:
    """Loses the answer to statement number `lose_at`: it hangs up, or if `silently`, waits."""

    def __init__(self, url):
        self._target = urlsplit(url)
        self.statements, self.lose_at, self.silently = 0, None, False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = self._target.geturl().replace(f":{self._target.port}/", f":{port}/")
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target.port)
        losing = False

        async def up():
            nonlocal losing
            while data := await from_client.read(65536):
                if b"E\x00\x00\x00\x09" in data:  # the protocol's Execute message
                    self.statements += 1
                    losing = self.statements == self.lose_at
                to_server.write(data)

        async def down():
            while (data := await from_server.read(65536)) and (self.silently or not losing):
                if not losing:
                    to_client.write(data)

        tasks = [asyncio.create_task(up()), asyncio.create_task(down())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            to_client.close()
            to_server.close()
            for task in tasks:
                task.cancel()
