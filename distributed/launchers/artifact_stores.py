"""The places that can hold a copy of a run: a folder, or a folder in a Cloud Storage bucket."""

import abc
import contextlib
import os
import re
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from distributed.run.errors import SettingsError, missing_extra
from distributed.run.storage.atomic_files import PARTIAL_SUFFIX

_BUCKET_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]")
_REQUEST_S = 60.0
_RETRYING_S = 20.0


class BucketPath(NamedTuple):
    bucket: str
    folder: str

    @classmethod
    def parse(cls, url: str, flag: str) -> "BucketPath":
        bucket, _, folder = url.removeprefix("gs://").partition("/")
        if not _BUCKET_NAME.fullmatch(bucket) or {".", ".."} & set(folder.split("/")):
            raise SettingsError(f"{flag}={url} names no bucket. Give it as gs://BUCKET/FOLDER.")
        return cls(bucket, folder.strip("/"))


class Store(abc.ABC):
    """Holds files by their relative names. Every fault is an `OSError`."""

    @abc.abstractmethod
    def names(self) -> set[str]:
        """Lists what it holds, and fails if the place cannot be used."""

    @abc.abstractmethod
    def read(self, name: str) -> bytes: ...

    @abc.abstractmethod
    def write(self, name: str, file: BinaryIO, size: int) -> None:
        """Replaces the file at once. One that is growing may be cut at `size`."""

    @abc.abstractmethod
    def remove(self, name: str) -> None:
        """Does nothing if there is no such file."""


def open_store(location: str) -> Store:
    if location.startswith("gs://"):
        return _Bucket(BucketPath.parse(location, "--artifact_folder"))
    if "://" in location:
        raise SettingsError("--artifact_folder must be a folder or a gs:// URL.")
    return _Folder(Path(location).expanduser().absolute())


class _Folder(Store):
    def __init__(self, root: Path) -> None:
        self._root = root

    def names(self) -> set[str]:
        nearest = next(path for path in (self._root, *self._root.parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise OSError(f"{nearest} is no writable folder")
        files = (path for path in self._root.rglob("*") if path.is_file())
        return {str(path.relative_to(self._root)) for path in files}

    def read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def write(self, name: str, file: BinaryIO, size: int) -> None:
        partial = self._root / (name + PARTIAL_SUFFIX)
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as copy:
                shutil.copyfileobj(file, copy)
            partial.replace(self._root / name)
        finally:
            partial.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        path = self._root / name
        path.unlink(missing_ok=True)
        if path.parent != self._root:
            with contextlib.suppress(OSError):
                path.parent.rmdir()


class _Bucket(Store):
    def __init__(self, path: BucketPath) -> None:
        try:
            # They advise upgrades of Python and gRPC that Reverb rules out.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                from google.auth.credentials import AnonymousCredentials
                from google.cloud import storage
                from google.cloud.storage.retry import DEFAULT_RETRY
        except ImportError as error:
            raise missing_extra("A gs:// --artifact_folder", "gcp") from error
        # An emulator needs no credentials, and looking for some would ask a metadata server.
        anonymous = AnonymousCredentials() if os.environ.get("STORAGE_EMULATOR_HOST") else None
        with _as_os_error():
            self._bucket = storage.Client(project=None, credentials=anonymous).bucket(path.bucket)
        self._prefix = path.folder and f"{path.folder}/"
        self._deadlines = {"timeout": _REQUEST_S, "retry": DEFAULT_RETRY.with_timeout(_RETRYING_S)}

    def names(self) -> set[str]:
        with _as_os_error():
            blobs = self._bucket.list_blobs(prefix=self._prefix, **self._deadlines)
            return {blob.name.removeprefix(self._prefix) for blob in blobs}

    def read(self, name: str) -> bytes:
        with _as_os_error():
            return bytes(
                self._bucket.blob(self._prefix + name).download_as_bytes(**self._deadlines)
            )

    def write(self, name: str, file: BinaryIO, size: int) -> None:
        with _as_os_error():
            blob = self._bucket.blob(self._prefix + name)
            blob.upload_from_file(file, size=size, **self._deadlines)

    def remove(self, name: str) -> None:
        with _as_os_error():
            blobs = [self._prefix + name]
            self._bucket.delete_blobs(blobs, on_error=lambda _: None, **self._deadlines)


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    """Google's libraries raise errors of several families, with no base in common."""
    try:
        yield
    except Exception as error:
        raise OSError(str(error)) from error
