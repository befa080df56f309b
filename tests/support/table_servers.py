"""Reverb servers in another process, which ends them all at once."""

import contextlib
import dataclasses
import json
import subprocess
import sys

from distributed.config.errors import SettingsError
from distributed.transport.sockets import Listener
from distributed.transport.tables import Limiter, Table


@contextlib.contextmanager
def table_servers():
    """Yields a function that starts a server and returns its port."""
    command = [sys.executable, "-m", __name__]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as host:

        def serve(tables, port=0, tls_dir=None):
            request = {"tables": [dataclasses.astuple(each) for each in tables], "port": port}
            request["tls_dir"] = tls_dir and str(tls_dir)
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
        tables = [
            Table(name, kind, capacity, limiter and Limiter(*limiter), exponent)
            for name, kind, capacity, limiter, exponent in request["tables"]
        ]
        port, tls_dir = request["port"], request["tls_dir"]
        try:
            listener = Listener.on_port(port, to_all=False)
            servers.append(Server(tables, listener, tls_dir))
            print(listener.address.port, flush=True)
        except SettingsError as error:
            print(json.dumps(str(error)), flush=True)


if __name__ == "__main__":
    _main()
