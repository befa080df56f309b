"""The flags that several binaries have. Each class defines its flags and reads them."""

import collections
import os
from collections.abc import Mapping
from typing import Any

from absl import flags

from distributed.binaries.common import flag_values
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources
from distributed.config.gin.shorthands import ALGORITHM_SECTION, SHORTHANDS
from distributed.config.settings.config import SHARED_SECTIONS
from distributed.config.settings.registry import built_in_settings
from distributed.config.settings.section import Section
from distributed.storage.directory import RunDirectory
from distributed.transport.addresses import Address, Servers
from distributed.transport.tls import Certificates

_SECTIONS = {each.__name__: each for each in SHARED_SECTIONS.values()}
_ALGORITHMS = ("ppo", "sac", "dqn")


class ConfigFlags:
    def __init__(self, *, shape: bool = False, listed: Mapping[str, str] | None = None) -> None:
        """Defines the flags; with `shape`, also those for the collectors' number and size.

        Where only some shorthands apply, `listed` has their help. The rest are still accepted.
        """
        define = flag_values.DEFINE_multi_string
        self._files = define("gin_files", [], "A gin file, or a preset's name.")
        doc = "A gin binding, over the files. `rollcast settings` lists them all."
        self._bindings = define("gin_bindings", [], doc)
        self._shorthands: dict[str, flags.FlagHolder[Any]] = {}
        for name, shorthand in SHORTHANDS.items():
            define_one: Any = (
                flag_values.DEFINE_bool if shorthand.kind == "switch" else flag_values.DEFINE_string
            )
            doc = shorthand_help(name) if listed is None else listed.get(name, shorthand.doc)
            self._shorthands[name] = define_one(name, None, doc)
        if listed is not None:
            flag_values.leave_out_of_help(SHORTHANDS.keys() - listed.keys())
        docs = {
            "collectors": "How many collectors. `train` fits the default to the cores. "
            + default_by_algorithm("default_collectors"),
            "n_envs": "Environments in all collectors; by default --collectors times "
            "--envs_per_collector.",
        }
        self._shape = {
            name: flag_values.DEFINE_string(name, None, doc) for name, doc in docs.items() if shape
        }

    def sources(self) -> Sources:
        return Sources(
            list(self._files.value),
            list(self._bindings.value),
            {name: flag.value for name, flag in self._shorthands.items()},
            **{name: flag.value for name, flag in self._shape.items()},
        )


class TlsFlag:
    def __init__(self) -> None:
        doc = "Mutual TLS between the roles, with the folder that `rollcast certificates` made."
        self._flag = flag_values.DEFINE_string("tls_dir", None, doc)

    @property
    def value(self) -> str | None:
        if self._flag.value == "":  # An unset shell variable must not turn TLS off.
            raise SettingsError("--tls_dir is empty. Give it a folder, or leave it out.")
        return self._flag.value

    def checked(self) -> str | None:
        """Returns the folder as an absolute path, if this machine can use it."""
        return self.value and str(Certificates(self.value).folder)


class AddressFlag:
    def __init__(self, name: str, doc: str, tls: TlsFlag) -> None:
        self._flag = flag_values.DEFINE_string(name, None, doc)
        self._tls = tls

    @property
    def is_given(self) -> bool:
        return bool(self._flag.value)

    def address(self) -> Address:
        address = Address.parse(self._flag.value, f"--{self._flag.name}")
        return address._replace(tls_dir=self._tls.checked())

    def addresses(self) -> tuple[Address, ...]:
        addresses = Address.parse_list(self._flag.value, f"--{self._flag.name}")
        tls_dir = self._tls.checked()
        return tuple(each._replace(tls_dir=tls_dir) for each in addresses)


def variable_address_flag(tls: TlsFlag) -> AddressFlag:
    doc = "HOST:PORT of the variable server."
    return AddressFlag("variable_container_server_address", doc, tls)


class ServersFlags:
    def __init__(self) -> None:
        self.tls = TlsFlag()
        doc = "HOST:PORT of the replay server, or of each shard with commas between them."
        self.replay = AddressFlag("replay_buffer_server_address", doc, self.tls)
        self.variables = variable_address_flag(self.tls)

    def servers(self) -> Servers:
        return Servers(self.replay.addresses(), self.variables.address())


class RootFlag:
    def __init__(
        self,
        doc: str = "The run directory.",
        run_id_doc: str = "The run's name. Without --root_dir, its directory is results/<run_id>.",
        *,
        for_tests: bool = False,
    ) -> None:
        """Defines both flags. With `for_tests`, the default is Bazel's folder of outputs."""
        default = os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR") if for_tests else None
        self._flag = flag_values.DEFINE_string("root_dir", default, doc)
        self.run_id = flag_values.DEFINE_string("run_id", None, run_id_doc)

    @property
    def value(self) -> str | None:
        return self._flag.value

    @property
    def is_given(self) -> bool:
        return bool(self._flag.value or self.run_id.value)

    def directory(self) -> RunDirectory:
        if self._flag.value:
            return RunDirectory(self._flag.value)
        if self.run_id.value:
            return RunDirectory.named(self.run_id.value)
        raise SettingsError(
            "--root_dir is required. Give it the run's directory, or give --run_id."
        )


def shorthand_help(name: str) -> str:
    section, field, _, doc = SHORTHANDS[name]
    if name == "envs_per_collector":
        return f"{doc} {default_by_algorithm('default_envs_per_collector')}"
    if section == ALGORITHM_SECTION:
        return f"{doc} {default_by_algorithm(field)}"
    return with_default(doc, _SECTIONS[section], field) if field else doc


def with_default(doc: str, section: type[Section], field: str) -> str:
    default = _default(section, field)
    return f"{doc} Default: {default}." if default else doc


def default_by_algorithm(attribute: str) -> str:
    users = collections.defaultdict(list)
    for settings in (built_in_settings()[name] for name in _ALGORITHMS):
        if default := _default(settings, attribute):
            users[default].append(settings.__name__)
    if len(users) == 1:
        return f"Default: {next(iter(users))}."
    each = [f"for {' and '.join(names)} {default}" for default, names in users.items()]
    return f"Default: {'; '.join(each)}."


def _default(section: type[Section], attribute: str) -> str:
    """Returns a default as text. A setting's own doc says what None stands for."""
    value = getattr(section, attribute, "")
    field = section.__dataclass_fields__.get(attribute)
    if value is None and field:
        return str(field.metadata["doc"]).partition("None: ")[2].removesuffix(".")
    if isinstance(value, bool):
        return "on" if value else ""
    return f"{value:_}" if isinstance(value, int) and value >= 10_000 else str(value)
