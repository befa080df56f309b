"""Loads a run's config without the user's modules that need TensorFlow, where a collector can.

A collector acts with the learner's graph, so it needs no model, encoder, schedule or hook. If its
environment turns out to need one of those modules, the whole config is loaded instead.
"""

import ast
import contextlib
import importlib.util
import logging
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path

from distributed.config.errors import SettingsError
from distributed.config.gin.gin_state import DYNAMIC_REGISTRATION, apply_user_gin
from distributed.config.gin.loading import Sources, load_config
from distributed.config.gin.parser import Binding, Import, Statement
from distributed.config.gin.shorthands import ALGORITHM_SECTION
from distributed.config.gin.user_bindings import UserGin
from distributed.config.settings.config import SHARED_SECTIONS, Config
from distributed.config.settings.registry import built_in_settings, has_light_collectors
from distributed.config.user_code import import_module, module_specs
from distributed.config.values import Reference, expressions_in
from distributed.envs.make import registry

NOT_LOADED = "the_learners:own"
"""Stands for code that only the learner has loaded."""
_TENSORFLOW = (
    "tensorflow",
    "tensorflow_probability",
    "keras",
    "tf_keras",
    "tf_agents",
    "gin.tf",
    "distributed.extend",
    "distributed.policy",
)
_NEEDED = ("Run", "Env", "Collection", "SelfPlay", "Agents")
_UNUSED = ("Evaluation", "Tracking", "Hooks", "Pretrain")
_log = logging.getLogger(__name__)


def load_light_config(sources: Sources) -> Config:
    """Returns the config with as few modules loaded as will do, and applies the user's bindings."""
    with contextlib.suppress(SettingsError, ImportError):  # The whole config says what is wrong.
        if config := _without_tensorflow(sources):
            apply_user_gin(config.user_gin)
            return config
    return load_whole_config(sources)


def load_whole_config(sources: Sources) -> Config:
    config = load_config(sources)
    apply_user_gin(config.user_gin)
    return config


def _without_tensorflow(sources: Sources) -> Config | None:
    selection = _Selection()
    config = load_config(sources, selection.select)
    if not has_light_collectors(config.run.algorithm):
        return None
    if not selection.left_out:
        return config
    # With no network of the user's to account for a module, it is more likely a mistake.
    if selection.has_absent and not (config.policy.model or config.policy.encoder):
        return None
    # The environment's own modules may have configurables, which a left-out one had imported.
    selection.added = [Import(module, "Env") for module in _modules_of_env(config)]
    config = load_config(sources, selection.select)
    if "tensorflow" in sys.modules:
        return None
    left_out = ", ".join([*selection.left_out, *selection.dropped])
    _log.info("These are left to the learner, which has TensorFlow: %s.", left_out)
    return config


def _modules_of_env(config: Config) -> Iterator[str]:
    env = config.env
    paths = [each.path for each in (*env.wrappers, config.collection.rewrite_rewards) if each]
    # Looking at a gin reference could make an environment. Its module has been imported anyway.
    if env.id and not (env.python or env.id.startswith(("@", "%"))):
        apply_user_gin(config.user_gin)
        creator = getattr(registry.find(env.id), "entry_point", "")
        paths += [env.id, creator if isinstance(creator, str) else ""]
    for module, colon, _ in (path.partition(":") for path in paths):
        if colon:
            import_module(module)
            yield module


class _Selection:
    """Leaves out the imports that need TensorFlow or are absent, and whatever depends on them."""

    def __init__(self) -> None:
        self.added: list[Import] = []
        self.left_out: list[str] = []
        self.dropped: list[str] = []
        self.has_absent = False

    def select(self, statements: list[Statement]) -> list[Statement]:
        imports = [each for each in statements if isinstance(each, Import)]
        modules = [each.module for each in imports if each.module != DYNAMIC_REGISTRATION]
        absent = [name for name in modules if len(module_specs(name)) <= name.count(".")]
        self.has_absent = not all(map(_needs_tensorflow, absent))
        self.left_out = [name for name in modules if name in absent or _needs_tensorflow(name)]
        kept = [each for each in imports if each.module not in self.left_out] + self.added
        user = UserGin(kept)
        self.dropped = []
        bindings = (self._adapted(each, user) for each in statements if isinstance(each, Binding))
        return [*kept, *filter(None, bindings)]

    def _adapted(self, binding: Binding, user: UserGin) -> Binding | None:
        algorithms = built_in_settings().values()
        selector = binding.selector.rpartition("/")[2]
        sections = [
            section
            for section in (*SHARED_SECTIONS.values(), *algorithms)
            if selector == section.__name__
            or (selector == ALGORITHM_SECTION and section in algorithms)
        ]
        if not sections:
            if not self.left_out or user.accept(binding):
                return binding
            self.dropped.append(f"{binding.selector}.{binding.field}")
            return None
        if selector in _NEEDED or not expressions_in(binding.value):
            return binding
        if selector in _UNUSED:
            return None
        known = (section for section in sections if binding.field in section.field_names())
        names_code = any(section.holds(binding.field, Reference) for section in known)
        return binding._replace(value=NOT_LOADED) if names_code else binding


def _needs_tensorflow(module: str, seen: set[str] | None = None) -> bool:
    """Tells from the source whether importing a module imports TensorFlow."""
    if any(f"{module}.".startswith(f"{package}.") for package in _TENSORFLOW):
        return True
    is_named = seen is None
    seen = set() if seen is None else seen
    if module.partition(".")[0] in (*sys.stdlib_module_names, "distributed"):
        return False
    for depth, spec in enumerate(module_specs(module), 1):
        name = ".".join(module.split(".")[:depth])
        # Reading all that other people's packages import would take seconds.
        if name not in seen and (is_named or "-packages/" not in (spec.origin or "")):
            seen.add(name)
            if any(_needs_tensorflow(each, seen) for each in _imports_of(name, spec)):
                return True
    return False


def _imports_of(name: str, spec: ModuleSpec) -> Iterator[str]:
    """Yields what a module imports without any condition."""
    if not (spec.origin or "").endswith(".py"):
        return
    package = name if spec.submodule_search_locations else name.rpartition(".")[0]
    with contextlib.suppress(SyntaxError):  # Importing it says where.
        for statement in ast.parse(Path(str(spec.origin)).read_bytes()).body:
            if isinstance(statement, ast.Import):
                yield from (alias.name for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom):
                written = "." * statement.level + (statement.module or "")
                base = importlib.util.resolve_name(written, package)
                yield from (f"{base}.{alias.name}" for alias in statement.names)
