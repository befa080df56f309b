"""Which release this is."""

import importlib.metadata


def version_text() -> str:
    try:
        return f"rollcast {importlib.metadata.version('rollcast')}"
    except importlib.metadata.PackageNotFoundError:
        return "rollcast, from a checkout that is not installed"
