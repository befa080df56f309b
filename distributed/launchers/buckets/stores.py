"""The places that can hold a copy of a run: a folder, or a folder in a bucket, through fsspec."""

import contextlib
import importlib
import logging
import os
import re
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from distributed.config.credentials import hide_credentials
from distributed.config.errors import DeadlineError, SettingsError, missing_extra
from distributed.storage.atomic_files import replacing, unwritable_part

_BUCKET_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]")
_AZURE_ACCOUNT = re.compile(r"([^/@]+)@([a-z0-9]+)\.(?:dfs|blob)\.core\.windows\.net(/.*)?")
# The extra, module and class of each scheme. gcsfs's top-level class also calls a gRPC service.
_BACKENDS = {
    "gs": ("gcp", "gcsfs.core", "GCSFileSystem"),
    "s3": ("s3", "s3fs", "S3FileSystem"),
    **dict.fromkeys(("az", "abfs", "abfss"), ("azure", "adlfs", "AzureBlobFileSystem")),
}
_CALL_S = 60.0
_SLOWEST_BYTES_PER_S = 250_000
_IN_MEMORY_BYTES = 32 * 2**20
_REFUSING_STATUSES = (400, 403, 404)
_RETRY_S = 120.0
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 15.0
_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class StorageRefusal(OSError):
    """The place does not exist, or denies access. Asking again would not help."""


class BucketPath(NamedTuple):
    bucket: str
    folder: str

    @classmethod
    def parse(cls, url: str, flag: str, scheme: str = "gs") -> "BucketPath":
        bucket, _, folder = url.removeprefix(f"{scheme}://").partition("/")
        if not _BUCKET_NAME.fullmatch(bucket) or {".", ".."} & set(folder.split("/")):
            raise SettingsError(
                f"{flag}={hide_credentials(url)} names no bucket. "
                f"Give it as {scheme}://BUCKET/FOLDER."
            )
        return cls(bucket, folder.strip("/"))

    @property
    def url(self) -> str:
        return f"gs://{self.bucket}/{self.folder}".rstrip("/")


class Store:
    """Holds files by their relative names. Every fault is an `OSError`.

    It uses only fsspec's single-file calls, since the others read a path as a glob pattern.
    """

    def __init__(self, file_system: Any, root: str) -> None:
        self._file_system, self._root = file_system, root
        self._prefix = root.rstrip("/") + "/"
        self._is_azure = "abfs" in file_system.protocol

    def names(self) -> set[str]:
        """Lists what it holds, and fails if the place cannot be used."""
        paths = self._call("find", self._root)
        if not paths and self._is_azure:
            # adlfs finds no files in a missing container, and raises nothing.
            self._call("ls", self._root.partition("/")[0])
        return {path.removeprefix(self._prefix) for path in paths if path.startswith(self._prefix)}

    def read(self, name: str) -> bytes:
        return bytes(self._call("cat_file", self._prefix + name))

    def read_if_there(self, name: str) -> bytes | None:
        with _unless_missing():
            return self.read(name)
        return None

    def sizes(self) -> dict[str, int]:
        """Lists the files, without the empty objects by which a bucket's mount marks folders."""
        found = self._call("find", self._root, detail=True)
        return {
            path.removeprefix(self._prefix): about["size"]
            for path, about in found.items()
            if path.startswith(self._prefix) and not path.endswith("/")
        }

    def read_parts(self, name: str, size: int) -> Iterator[bytes]:
        """Yields a file in parts. `get_file` fails on one that a mount has appended to."""
        for start in range(0, size, _IN_MEMORY_BYTES):
            end = min(size, start + _IN_MEMORY_BYTES)
            yield self._call(
                "cat_file", self._prefix + name, size=end - start, start=start, end=end
            )

    def write(self, name: str, file: BinaryIO, size: int) -> None:
        """Replaces the file at once. One that is growing may be cut at `size`."""
        # adlfs's `pipe_file` parses the first folder as a host name, and fails on `arch=[64,64]`.
        if size <= _IN_MEMORY_BYTES and not self._is_azure:
            self._call("pipe_file", self._prefix + name, file.read(size), size=size)
            return
        # `put_file` needs a file that does not grow, and `open` commits even a failed upload.
        with tempfile.NamedTemporaryFile() as snapshot:
            shutil.copyfileobj(file, snapshot)
            snapshot.flush()
            self._call("put_file", snapshot.name, self._prefix + name, size=size)

    def remove(self, name: str) -> None:
        """Does nothing if there is no such file."""
        with _unless_missing():
            self._call("rm_file", self._prefix + name)

    def _call(self, method: str, *arguments: str | bytes, size: int = 0, **options: Any) -> Any:
        """Calls the file system, with one deadline for all of the requests and retries."""
        timeout = _CALL_S + size / _SLOWEST_BYTES_PER_S
        options |= {"timeout": timeout} if self._file_system.async_impl else {}
        with _as_os_error():
            return getattr(self._file_system, method)(*arguments, **options)


class _Folder(Store):
    """Adds what a bucket has by itself: atomic writes, and folders that vanish when empty."""

    def names(self) -> set[str]:
        root = Path(self._root)
        if nearest := unwritable_part(root):
            raise StorageRefusal(f"{nearest} is no writable folder")
        return super().names()

    def write(self, name: str, file: BinaryIO, size: int) -> None:
        path = Path(self._root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial, partial.open("wb") as copy:
            shutil.copyfileobj(file, copy)

    def remove(self, name: str) -> None:
        super().remove(name)
        if "/" in name:
            with contextlib.suppress(OSError):
                Path(self._root, name).parent.rmdir()


def open_store(location: str, flag: str = "--artifact_folder") -> Store:
    scheme, is_url, path = location.partition("://")
    if not is_url:
        from fsspec.implementations.local import LocalFileSystem

        return _Folder(LocalFileSystem(), str(Path(location).expanduser().resolve()))
    if scheme not in _BACKENDS:
        schemes = ", ".join(f"{known}://" for known in _BACKENDS)
        raise SettingsError(f"{flag} must be a folder or a URL of one of: {schemes}.")
    extra, module, class_name = _BACKENDS[scheme]
    options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
    if extra == "gcp":
        # An emulator needs no credentials, and looking for some would ask a metadata server.
        token = "anon" if os.environ.get("STORAGE_EMULATOR_HOST") else "google_default"
        options |= {"token": token, "consistency": "md5"}
    elif "?" in path or "#" in path:
        raise SettingsError(
            f"{flag} cannot have '?' or '#' after {scheme}://. "
            "Give credentials in environment variables."
        )
    elif extra == "azure" and (match := _AZURE_ACCOUNT.fullmatch(path)):
        path = match[1] + (match[3] or "")
        options["account_name"] = match[2]
    root = "/".join(BucketPath.parse(f"{scheme}://{path}", flag, scheme))
    try:
        # Google's libraries advise upgrades of Python and gRPC that Reverb rules out.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            backend = getattr(importlib.import_module(module), class_name)
    except ImportError as error:
        raise missing_extra(f"{flag}={scheme}://...", extra) from error
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # It logs a traceback before it raises.
    with _as_os_error():
        return Store(backend(**options), root.rstrip("/"))


@contextlib.contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not isinstance(error.__cause__, FileNotFoundError):
            raise


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    """Raises no `FileNotFoundError`, so that a missing bucket is not taken for a local file."""
    try:
        yield
    except Exception as error:
        text = str(error) or (
            "No answer in time" if isinstance(error, TimeoutError) else repr(error)
        )
        if isinstance(error, FileNotFoundError) and not error.errno:
            text = f"Not found: {text}"
        kind = StorageRefusal if _is_refusal(error) else OSError
        raise kind(hide_credentials(" ".join(text.split()))) from error


def _is_refusal(error: Exception) -> bool:
    """Whether a retry is useless. A failed sign-in is not: a pod's identity takes seconds."""
    # gcsfs reports 403 as a plain OSError; it and adlfs report a bad request as a ValueError.
    if type(error) is ValueError or str(error).startswith("Forbidden"):
        return True
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    return isinstance(error, FileNotFoundError | PermissionError) or status in _REFUSING_STATUSES


def retried(call: Callable[[], _T], place: str) -> _T:
    """Repeats `call` for two minutes, and then raises its `OSError`. A refusal is not repeated."""
    deadline = time.monotonic() + _RETRY_S
    pause_s = _FIRST_PAUSE_S
    while True:
        try:
            return call()
        except OSError as error:
            if isinstance(error, StorageRefusal) or time.monotonic() + pause_s > deadline:
                raise
            _log.warning("Cannot reach %s: %s. Trying again in %g s.", place, error, pause_s)
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


def retried_at_start(call: Callable[[], _T], place: str) -> _T:
    """Repeats `call`, and fails with the exit status that says whether a restart could help.

    Raises:
        SettingsError: The place has refused.
        DeadlineError: It has kept failing in some other way.
    """
    try:
        return retried(call, place)
    except StorageRefusal as error:
        raise SettingsError(f"Cannot use {place}: {error}") from error
    except OSError as error:
        raise DeadlineError(
            f"Cannot reach {place} in {_RETRY_S:g} s: {error}. "
            "Check the network and the credentials, and start again."
        ) from error
