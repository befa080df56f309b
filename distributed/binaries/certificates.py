"""Makes the certificates with which the roles of one run prove themselves to each other."""

from pathlib import Path

from distributed.binaries.common import flag_values
from distributed.binaries.common.entry_point import run_binary
from distributed.config.errors import SettingsError
from distributed.transport.tls import Certificates, make_certificates

_FOLDER = flag_values.DEFINE_string("tls_dir", None, "The folder to write them to.")
_DAYS = flag_values.DEFINE_integer("days", 365, "For how many days they are valid.", 1, 36_500)
_KEEP = flag_values.DEFINE_bool("keep", False, "If the folder has a sound set, leave it as it is.")


def main() -> None:
    if not _FOLDER.value:
        raise SettingsError("--tls_dir is required. Give it a new folder.")
    folder = Path(_FOLDER.value).expanduser()
    if _KEEP.value and any(folder.glob("*")):
        Certificates(folder)
    else:
        make_certificates(folder, _DAYS.value)
    print(f"Give every role a copy of {_FOLDER.value} as --tls_dir, and keep it from all others.")


if __name__ == "__main__":
    run_binary(main)
