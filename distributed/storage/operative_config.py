"""Records what the user's own configurables were called with, and which bindings nothing used."""

import re

from distributed.config import formats
from distributed.config.credentials import hide_credentials
from distributed.config.gin.gin_state import Operative, unused_bindings
from distributed.config.gin_secrets import statements_without_secrets
from distributed.config.settings.config import GIN_VERSION_LINE, Config
from distributed.config.settings.suggestions import STOCK_AGENT, our_name_for
from distributed.storage.atomic_files import write_atomically
from distributed.storage.directory import RunDirectory

_HEADING = "# The parameters that this run's own gin configurables were called with."


def record_operative_config(directory: RunDirectory, config: Config, used: Operative) -> Operative:
    """Adds to what other processes and earlier starts of the run recorded, and returns it all."""
    if not config.user_gin:
        return {}
    path = directory.operative_config
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    earlier = dict(line.split(" = ", 1) for line in lines if re.match(r"[\w./]+ = ", line))
    heading = [_HEADING, f"{GIN_VERSION_LINE}{formats.OPERATIVE_CONFIG.version}"]
    imports = re.findall(r"^(?:import|from) .*", config.user_gin, re.MULTILINE)
    bindings = [f"{name} = {value}" for name, value in sorted((earlier | used).items())]
    # A value that was read from a placeholder is known only as a text.
    text = hide_credentials(statements_without_secrets("\n".join(bindings)))
    write_atomically(path, "\n".join(filter(None, [*heading, *imports, text])) + "\n")
    return earlier | used


def unused_binding_warnings(config: Config, used: Operative) -> list[str]:
    return [
        f"The binding {name} had no effect: no role called that configurable without giving "
        f"the argument itself.{our_name_for(name, list(config.bindings()))}"
        for name in unused_bindings(config.user_gin, used)
    ]


def agent_binding_warnings(config: Config) -> list[str]:
    """Warns of bindings of TF-Agents' stock agents, if the algorithm makes none."""
    if config.algorithm.makes_stock_agents:
        return []
    names = unused_bindings(config.user_gin, ()) if config.user_gin else []
    return [
        f"The binding {name} has no effect: Rollcast's {type(config.algorithm).__name__} is not "
        f"that agent.{our_name_for(name, list(config.bindings()))}"
        for name in names
        if re.search(rf"\b{STOCK_AGENT}\.\w+$", name) and ":" not in config.run.algorithm
    ]
