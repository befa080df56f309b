"""The certificates of mutual TLS: one authority for each run, and one certificate for its roles."""

import contextlib
import os
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

from distributed.config.errors import RollcastError, SettingsError, option

# The keys of a Kubernetes Secret that cert-manager writes.
AUTHORITY, CERTIFICATE, KEY = "ca.crt", "tls.crt", "tls.key"
_NAMES = (AUTHORITY, CERTIFICATE, KEY)
_REMEDY = "`rollcast certificates --tls_dir=NEW_FOLDER` makes a set, which every role then needs."
_OPENSSL_S = 60.0
_HANDSHAKE_ROUNDS = 3


class Certificates:
    """The contents of `--tls_dir`. Making one refuses a set that could not talk to itself."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().absolute()
        try:
            self.files = {name: (self.folder / name).read_bytes() for name in _NAMES}
            self.client = self._context(ssl.PROTOCOL_TLS_CLIENT)
            _shake_hands(self.client, self._context(ssl.PROTOCOL_TLS_SERVER))
        except OSError as error:
            raise SettingsError(
                f"Cannot use {option('tls_dir', str(folder))}: {_why(error)}. {_REMEDY}"
            ) from None

    def _context(self, protocol: ssl._SSLMethod) -> ssl.SSLContext:
        context = ssl.SSLContext(protocol)
        # The authority signs for one run only, so it proves more than a host name would.
        context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
        context.load_verify_locations(self.folder / AUTHORITY)
        context.load_cert_chain(self.folder / CERTIFICATE, self.folder / KEY, password=b"")
        return context


def make_certificates(folder: Path, days: int) -> None:
    """The authority's key is not kept, so no other certificate can ever be signed with it."""
    if present := [name for name in _NAMES if os.path.lexists(folder / name)]:
        raise SettingsError(
            f"{folder} already has {present[0]}, which a run may be using. Give another "
            f"{option('tls_dir')}."
        )
    if not shutil.which("openssl"):
        raise SettingsError("Making certificates needs `openssl`. Try: apt-get install openssl")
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
        raise RollcastError(f"`openssl req`, which must be version 3, failed: {done.stderr}")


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
