"""Reverb servers in another process, because inside its own a client bypasses gRPC."""

import contextlib
import dataclasses
import json
import subprocess
import sys

from distributed.run.errors import SettingsError
from distributed.transport.tables import Table


@contextlib.contextmanager
def table_servers():
    """Yields a function that starts a server and returns its port."""
    command = [sys.executable, "-m", __name__]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as host:

        def serve(tables, port=0):
            request = {"tables": [dataclasses.astuple(each) for each in tables], "port": port}
            print(json.dumps(request), file=host.stdin, flush=True)
            answer = json.loads(host.stdout.readline())
            if isinstance(answer, str):
                raise SettingsError(answer)
            return answer

        try:
            yield serve
        finally:
            host.kill()


def _main():
    from distributed.transport.server import Server

    servers = []
    for request in map(json.loads, sys.stdin):
        tables = [Table(*fields) for fields in request["tables"]]
        try:
            servers.append(Server(tables, request["port"], listen_to_all=False))
            print(servers[-1].port, flush=True)
        except SettingsError as error:
            print(json.dumps(str(error)), flush=True)


if __name__ == "__main__":
    _main()
