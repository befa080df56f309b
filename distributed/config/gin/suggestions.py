"""What to suggest for a flag or a keyword that does not exist."""

from collections.abc import Collection

from distributed.config.errors import did_you_mean
from distributed.config.settings.config import SHARED_SECTIONS
from distributed.config.settings.registry import built_in_settings
from distributed.config.settings.sb3_names import advice_for_name


def suggestion_for(name: str, known: Collection[str], algorithm: object, prefix: str = "") -> str:
    """Returns a sentence, with a leading space, or nothing if nothing is near.

    Args:
        name: What was given.
        known: The names that would have been taken.
        algorithm: The run's, if it was given along with `name`.
        prefix: What stands before a name, such as "--".
    """
    name, algorithms = name.replace("-", "_"), built_in_settings()
    if name not in known and "gin_bindings" in known:
        running = algorithms.get(str(algorithm), algorithms["ppo"])
        if advice := advice_for_name(name, running.__name__):
            return advice
        for section in (running, *SHARED_SECTIONS.values(), *algorithms.values()):
            setting = f"{section.__name__}.{name.removeprefix(f'{section.__name__}.')}"
            if setting.partition(".")[2] in section.field_names():
                return f' It is a gin setting: give --gin_bindings="{setting} = ...".'
    return did_you_mean(name, known, prefix)
