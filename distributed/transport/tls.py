"""Mutual TLS between the roles: a run's certificates, and the tunnels that use them.

Reverb has no TLS of its own, so each connection goes through stunnel.
"""

import collections
import contextlib
import logging
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from distributed.config import errors
from distributed.process.threads import check_threads, start_thread
from distributed.transport.addresses import Address
from distributed.transport.sockets import reserve_port

# The keys of a Kubernetes Secret that cert-manager writes.
AUTHORITY, CERTIFICATE, KEY = "ca.crt", "tls.crt", "tls.key"
_NAMES = (AUTHORITY, CERTIFICATE, KEY)
_REMEDY = "`rollcast certificates --tls_dir=NEW_FOLDER` makes a set, which every role then needs."
_OPENSSL_S = 60.0
_HANDSHAKE_ROUNDS = 3
_START_S = 60.0
_HANDSHAKE_S = 3.0
_STEADY_S = 10.0
_MOST_RESTARTS = 3
# The files are named from the working directory, so that no path is read as configuration.
_SHARED = f"""
foreground = yes
syslog = no
debug = warning
[rollcast]
cert = {CERTIFICATE}
key = {KEY}
CAfile = {AUTHORITY}
verifyChain = yes
sslVersionMin = TLSv1.3
sessionResume = no
TIMEOUTclose = 0
socket = l:SO_KEEPALIVE=1
socket = r:SO_KEEPALIVE=1
socket = l:TCP_KEEPIDLE=60
socket = r:TCP_KEEPIDLE=60
"""
_log = logging.getLogger(__name__)


class Certificates:
    """The contents of `--tls_dir`. Making one refuses a set that could not talk to itself."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().absolute()
        try:
            self.files = {name: (self.folder / name).read_bytes() for name in _NAMES}
            self.client = self._context(ssl.PROTOCOL_TLS_CLIENT)
            _shake_hands(self.client, self._context(ssl.PROTOCOL_TLS_SERVER))
        except OSError as error:
            raise errors.SettingsError(
                f"Cannot use {errors.option('tls_dir', str(folder))}: {_why(error)}. {_REMEDY}"
            ) from None

    def _context(self, protocol: ssl._SSLMethod) -> ssl.SSLContext:
        context = ssl.SSLContext(protocol)
        # The authority signs for one run only, so it proves more than a host name would.
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(self.folder / AUTHORITY)
        context.load_cert_chain(self.folder / CERTIFICATE, self.folder / KEY, password=b"")
        return context


def make_certificates(folder: Path, days: int) -> None:
    """Writes a new set. The authority's key is not kept, so it can sign nothing more."""
    if present := [name for name in _NAMES if os.path.lexists(folder / name)]:
        raise errors.SettingsError(
            f"{folder} already has {present[0]}, which a run may be using. Give another "
            f"{errors.option('tls_dir')}."
        )
    if not shutil.which("openssl"):
        raise errors.SettingsError(
            "Making certificates needs `openssl`. Try: apt-get install openssl"
        )
    with tempfile.TemporaryDirectory() as scratch:
        _issue(scratch, days, AUTHORITY, "ca.key", "Rollcast run", "CA:TRUE")
        signer = "-CA", AUTHORITY, "-CAkey", "ca.key"
        _issue(scratch, days, CERTIFICATE, KEY, "Rollcast role", "CA:FALSE", *signer)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in _NAMES:
            (folder / name).touch(mode=0o600 if name == KEY else 0o644)
            (folder / name).write_bytes(Path(scratch, name).read_bytes())


def _issue(folder: str, days: int, file: str, key: str, name: str, kind: str, *more: str) -> None:
    command = ["openssl", "req", "-x509", "-config", os.devnull, "-days", str(days), *more]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
    command += [
        "-subj",
        f"/CN={name}",
        "-addext",
        f"basicConstraints=critical,{kind}",
        "-out",
        file,
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=_OPENSSL_S)
    if done.returncode:
        raise errors.RollcastError(f"`openssl req`, which must be version 3, failed: {done.stderr}")


def _shake_hands(client: ssl.SSLContext, server: ssl.SSLContext) -> None:
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up), server.wrap_bio(up, down, server_side=True)
    for end in ends * _HANDSHAKE_ROUNDS:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()


def _why(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"{AUTHORITY} does not vouch for {CERTIFICATE} ({error.verify_message})"
    if not isinstance(error, ssl.SSLError):
        return f"{error.filename}: {error.strerror}"
    if error.reason == "KEY_VALUES_MISMATCH":
        return f"{KEY} is not the key of {CERTIFICATE}"
    return f"{', '.join(_NAMES)} must be in PEM format, with no password"


def check_tls(tls_dir: str) -> Certificates:
    """Refuses bad certificates, and a machine without the proxy."""
    certificates = Certificates(tls_dir)
    if not shutil.which("stunnel"):
        raise errors.SettingsError("TLS needs `stunnel`. Try: apt-get install stunnel4")
    return certificates


class _Tunnel:
    def __init__(self, role: str, tls_dir: str, *options: str) -> None:
        self._role = role
        self._certificates = check_tls(tls_dir)
        self._config = _SHARED + "".join(f"{line}\n" for line in options)
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        self._is_closed = False
        start_thread("stunnel", self._keep_running)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._process:
                self._process.kill()

    def _keep_running(self) -> None:
        failures = 0
        while True:
            start = time.monotonic()
            ending = self._run()
            if self._is_closed:
                return
            failures = 1 if time.monotonic() - start > _STEADY_S else failures + 1
            if failures > _MOST_RESTARTS:
                raise errors.RollcastError(
                    f"{self._role}: stunnel, its TLS proxy, has ended {failures} times in a row, "
                    f"the last time {ending}"
                )
            _log.warning("%s: stunnel is started again, having ended %s", self._role, ending)

    def _run(self) -> str:
        """Runs the proxy, and returns how it ended. It dies with the calling thread."""
        with self._lock:
            if self._is_closed:
                return ""
            # In a session of its own, it outlasts Ctrl-C for the role's last messages.
            process = self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", "stunnel", "-fd", "0"],
                cwd=self._certificates.folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                start_new_session=True,
            )
        assert process.stdin and process.stdout
        lines: collections.deque[str] = collections.deque(maxlen=5)
        with process:
            with process.stdin:
                process.stdin.write(self._config)
            for line in process.stdout:
                lines.append(line)
                # It also logs each probe that only connects.
                if "CERT:" in line or "did not return a certificate" in line:
                    _log.warning("stunnel: %s", line.partition("]: ")[2].strip())
        log = f" The end of its log:\n{''.join(lines)}" if lines else ""
        return f"{errors.how_it_ended(process.returncode)}.{log}".rstrip()


class ServerTunnel(_Tunnel):
    """Takes TLS on `port`, and passes it on to the server at `local_port` on loopback."""

    def __init__(
        self, role: str, tls_dir: str, port: int, local_port: int, *, listen_to_all: bool
    ) -> None:
        everywhere = "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
        super().__init__(
            role,
            tls_dir,
            f"accept = {everywhere if listen_to_all else '127.0.0.1'}:{port}",
            f"connect = 127.0.0.1:{local_port}",
            # Reverb would hand a raw pointer to a client from 127.0.0.1 with its own process id.
            "local = 127.0.0.2",
        )
        deadline = time.monotonic() + _START_S
        while not Address("127.0.0.1", port, "--port").accepts_connections():
            check_threads()
            if time.monotonic() > deadline:
                raise errors.DeadlineError(f"stunnel did not open port {port} in {_START_S:g} s.")
            time.sleep(0.02)


class ClientTunnel(_Tunnel):
    """Leads from `entrance`, on loopback, to a server's tunnel."""

    def __init__(self, role: str, tls_dir: str, server: Address) -> None:
        self._server = server
        self._holder = reserve_port()
        self.entrance = Address("127.0.0.1", self._holder.getsockname()[1], server.flag)
        super().__init__(
            role,
            tls_dir,
            "client = yes",
            f"accept = {self.entrance}",
            f"connect = {server.host}:{server.port}",
            "delay = yes",  # The name may resolve only later, or to another host.
        )

    def close(self) -> None:
        super().close()
        self._holder.close()

    def is_open(self) -> bool:
        """Tries a handshake of its own, as the proxy would only hang up, without the cause."""
        server = self._server
        try:
            with socket.create_connection((server.host, server.port), _HANDSHAKE_S) as plain:
                self._certificates.client.wrap_socket(plain).close()
        except ssl.SSLCertVerificationError as error:
            raise errors.SettingsError(
                f"The certificate of {server} is refused ({error.verify_message}). Give every "
                f"role of the run the same --tls_dir, or correct {server.flag}."
            ) from None
        except (OSError, UnicodeError) as error:
            if isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER":
                raise errors.SettingsError(
                    f"{server} does not speak TLS. Give --tls_dir to every role, or to none."
                ) from None
            return False
        return self.entrance.accepts_connections()
