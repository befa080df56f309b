"""Only a role with the run's own certificate reads or writes anything."""

import contextlib
import os
import shutil
import socket
import ssl
import subprocess

import pytest
import reverb

from distributed.config.errors import DeadlineError, SettingsError
from distributed.process.threads import separate_thread_faults
from distributed.transport.addresses import Address
from distributed.transport.connection import Connection
from distributed.transport.tables import Table, identity_table
from distributed.transport.tls import SECRET, Certificates, make_certificates
from tests.support.cluster import TIMEOUT_S
from tests.support.table_servers import table_servers

TABLES = [Table(identity_table("variable"), "latest"), Table("secret", "latest")]
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    make_certificates(folder := tmp_path_factory.mktemp("tls") / "a ; b\n[c]", 1)
    return folder


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    make_certificates(folder := tmp_path_factory.mktemp("tls"), 1)
    return folder


@pytest.fixture(scope="module")
def serve():
    with table_servers() as serve:
        yield serve


@pytest.fixture(scope="module")
def port(serve, ours):
    return serve(TABLES, tls_dir=ours)


@contextlib.contextmanager
def connected(port, tls_dir, timeout_s=TIMEOUT_S):
    address = Address("127.0.0.1", port, "--at", tls_dir and str(tls_dir))
    with (
        separate_thread_faults(),
        contextlib.closing(Connection("test", "variable", address, timeout_s)) as connection,
    ):
        connection.wait_until_answering()
        yield connection


def assert_reads_what_it_writes(connection):
    writer, content = connection.writer(), os.urandom(9_000_000)
    writer.put("secret", content)
    assert writer.flush(TIMEOUT_S)
    assert connection.reader("secret", bytes).read(TIMEOUT_S) == content


def test_a_role_reads_and_writes(port, ours):
    with connected(port, ours) as connection:
        assert_reads_what_it_writes(connection)


def test_roles_with_one_secret_trust_each_other_and_no_others(serve, tmp_path):
    for name, secret in (("a", b"1" * 32), ("b", b"1" * 32), ("c", b"2" * 32), ("d", b"1" * 31)):
        (tmp_path / name).mkdir()
        (tmp_path / name / SECRET).write_bytes(secret)
    port = serve(TABLES, tls_dir=tmp_path / "a")
    with connected(port, tmp_path / "b") as connection:
        assert_reads_what_it_writes(connection)
    with pytest.raises(SettingsError, match="same --tls_dir"), connected(port, tmp_path / "c"):
        pass
    with pytest.raises(SettingsError, match="secret: it needs 32 random bytes"):
        Certificates(tmp_path / "d")


@pytest.mark.parametrize("names", [[], ["-addext", "subjectAltName=DNS:*.run.invalid"]])
def test_certificates_from_openssl_serve_whatever_their_names(serve, tmp_path, names):
    def issue(folder, file, key, name, *more):
        new = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
        command = ["openssl", "req", "-x509", "-config", os.devnull, *new, "-out", file, *more]
        subprocess.run([*command, "-subj", f"/CN={name}"], cwd=folder, check=True)

    issue(tmp_path, "ca.crt", "ca.key", "Rollcast run", "-addext", "basicConstraints=CA:TRUE")
    for role in ("server", "client"):
        (tmp_path / role).mkdir()
        shutil.copy(tmp_path / "ca.crt", tmp_path / role)
        signer = "-CA", "ca.crt", "-CAkey", "../ca.key"
        issue(tmp_path / role, "tls.crt", "tls.key", f"Rollcast {role}", *signer, *names)
    with connected(serve(TABLES, tls_dir=tmp_path / "server"), tmp_path / "client") as connection:
        assert_reads_what_it_writes(connection)


def test_a_client_without_tls_gets_no_answer(port):
    with pytest.raises(reverb.DeadlineExceededError):
        reverb.Client(f"127.0.0.1:{port}").server_info(timeout=1)
    with pytest.raises(DeadlineError, match="--tls_dir"), connected(port, None, timeout_s=0.1):
        pass


def test_the_server_turns_away_a_client_with_no_certificate_or_another_runs(port, ours, theirs):
    def answer(folder):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if folder:
            context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        with context.wrap_socket(socket.create_connection(("127.0.0.1", port), TIMEOUT_S)) as tls:
            with contextlib.suppress(ssl.SSLError, ConnectionError):
                tls.sendall(HTTP2_PREFACE)
                return tls.recv(100)
            return b""

    assert answer(ours)
    assert (answer(None), answer(theirs)) == (b"", b"")


def test_a_role_says_why_it_cannot_talk_to_a_server(serve, port, ours, theirs):
    with pytest.raises(SettingsError, match="same --tls_dir"), connected(port, theirs):
        pass
    with pytest.raises(SettingsError, match="does not speak TLS"), connected(serve(TABLES), ours):
        pass


@pytest.mark.parametrize(
    ("foreign", "message"),
    [
        (["ca.crt"], "does not vouch"),
        (["tls.crt", "tls.key"], "does not vouch"),
        (["tls.key"], "is not the key"),
    ],
)
def test_files_of_two_runs_are_refused(ours, theirs, tmp_path, foreign, message):
    shutil.copytree(ours, mixed := tmp_path / "mixed")
    for name in foreign:
        shutil.copy(theirs / name, mixed)
    with pytest.raises(SettingsError, match=message):
        Certificates(mixed)


def test_missing_damaged_and_expired_files_are_refused(ours, tmp_path):
    with pytest.raises(SettingsError, match=r"ca\.crt: No such file"):
        Certificates(tmp_path)
    shutil.copytree(ours, tmp_path, dirs_exist_ok=True)
    (tmp_path / "tls.crt").write_text("junk")
    with pytest.raises(SettingsError, match="PEM"):
        Certificates(tmp_path)
    for command in (
        "req -x509 -key tls.key -subj /CN=authority -out ca.crt",
        "req -new -key tls.key -subj /CN=role -out request",
        "x509 -req -in request -CA ca.crt -CAkey tls.key -days -1 -out tls.crt",
    ):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True)
    with pytest.raises(SettingsError, match="expired"):
        Certificates(tmp_path)


def test_certificates_are_private_and_never_overwritten(ours):
    before = Certificates(ours).stored
    with pytest.raises(SettingsError, match="already has"):
        make_certificates(ours, 1)
    assert Certificates(ours).stored == before
    assert sorted(path.name for path in ours.iterdir()) == ["ca.crt", "tls.crt", "tls.key"]
    assert (ours / "tls.key").stat().st_mode & 0o077 == 0
