"""A run's certificates for mutual TLS: made, derived from a secret, and checked."""

import contextlib
import datetime
import hmac
import os
import secrets
import socket
import ssl
from collections.abc import Iterator, Mapping
from pathlib import Path

from distributed.config import errors
from distributed.transport.addresses import Address

# The keys of a Kubernetes Secret that cert-manager writes.
AUTHORITY, CERTIFICATE, KEY = "ca.crt", "tls.crt", "tls.key"
SECRET = "secret"
"""A file that may stand in their place. Every role derives the same authority from it."""
SECRET_BYTES = 32
_NAMES = (AUTHORITY, CERTIFICATE, KEY)
_REMEDY = "`rollcast certificates --tls_dir=NEW_FOLDER` makes a set, which every role then needs."
_HANDSHAKE_ROUNDS = 3
_HANDSHAKE_S = 3.0


class Certificates:
    """The contents of `--tls_dir`. Making one refuses a set that could not talk to itself."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().absolute()
        try:
            names = [SECRET] if (self.folder / SECRET).exists() else _NAMES
            self.stored = {name: (self.folder / name).read_bytes() for name in names}
            files = _derived(self.stored[SECRET]) if SECRET in self.stored else self.stored
            self.client = _context(ssl.PROTOCOL_TLS_CLIENT, files)
            self.server = _context(ssl.PROTOCOL_TLS_SERVER, files)
            _shake_hands(self.client, self.server)
        except OSError as error:
            raise errors.SettingsError(
                f"Cannot use {errors.option('tls_dir', str(folder))}: {_why(error)}. {_REMEDY}"
            ) from None
        self.for_grpc = [files[name] for name in (AUTHORITY, KEY, CERTIFICATE)]

    def name_of(self, server: Address) -> str | None:
        """Returns the name in a server's certificate, or None if the server is away.

        gRPC insists on a name, and would not say why a handshake has failed.
        """
        try:
            with (
                socket.create_connection((server.host, server.port), _HANDSHAKE_S) as plain,
                self.client.wrap_socket(plain) as secured,
            ):
                peer = secured.getpeercert() or {}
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
            return None
        entries = [*peer.get("subjectAltName", ()), *(each[0] for each in peer["subject"])]
        names = (str(each[1]) for each in entries if each[0] in ("DNS", "IP Address", "commonName"))
        return next(names, server.host).replace("*", "any")


def make_certificates(folder: Path, days: int) -> None:
    """Writes a new set. The authority's key is not kept, so it can sign nothing more."""
    if present := [name for name in (*_NAMES, SECRET) if os.path.lexists(folder / name)]:
        raise errors.SettingsError(
            f"{folder} already has {present[0]}, which a run may be using. Give another "
            f"{errors.option('tls_dir')}."
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in _derived(secrets.token_bytes(SECRET_BYTES), days).items():
        (folder / name).touch(mode=0o600 if name == KEY else 0o644)
        (folder / name).write_bytes(content)


def _derived(secret: bytes, days: int = 36_500) -> dict[str, bytes]:
    """Returns the files of a set whose keys follow from `secret`."""
    if len(secret) < SECRET_BYTES:
        raise OSError(0, f"it needs {SECRET_BYTES} random bytes or more", SECRET)
    # Only here, so that a collector without TLS starts sooner.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    names = {AUTHORITY: "rollcast-run", CERTIFICATE: "rollcast-role"}
    subjects = {file: x509.Name.from_rfc4514_string(f"CN={name}") for file, name in names.items()}
    digests = {file: hmac.digest(secret, name.encode(), "sha256") for file, name in names.items()}
    # Halved, a digest is below the order of the curve.
    numbers = {file: int.from_bytes(digest) // 2 + 1 for file, digest in digests.items()}
    keys = {file: ec.derive_private_key(n, ec.SECP256R1()) for file, n in numbers.items()}
    now = datetime.datetime.now(datetime.UTC)
    pem = serialization.Encoding.PEM
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    files = {KEY: keys[CERTIFICATE].private_bytes(pem, *plain)}
    for file in names:
        builder = x509.CertificateBuilder(
            issuer_name=subjects[AUTHORITY],
            subject_name=subjects[file],
            public_key=keys[file].public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - datetime.timedelta(days=1),  # Hosts' clocks differ.
            not_valid_after=now + datetime.timedelta(days=days),
        ).add_extension(x509.BasicConstraints(file == AUTHORITY, None), critical=True)
        files[file] = builder.sign(keys[AUTHORITY], hashes.SHA256()).public_bytes(pem)
    return files


def _context(protocol: ssl._SSLMethod, files: Mapping[str, bytes]) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    # The authority signs for one run only, so it proves more than a host name would.
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.set_alpn_protocols(["h2"])
    with _in_memory(files[AUTHORITY]) as authority:
        context.load_verify_locations(authority)
    with _in_memory(files[CERTIFICATE]) as certificate, _in_memory(files[KEY]) as key:
        context.load_cert_chain(certificate, key, password=b"")
    return context


@contextlib.contextmanager
def _in_memory(content: bytes) -> Iterator[str]:
    """Yields a path, which is all that `ssl` takes, without writing a key to disk."""
    with open(os.memfd_create("tls"), "wb", buffering=0) as file:
        file.write(content)
        yield f"/proc/self/fd/{file.fileno()}"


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
