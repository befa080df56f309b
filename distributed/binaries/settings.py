"""Lists every gin binding with its default and meaning, as a gin file."""

import dataclasses
import inspect

from absl import flags

from distributed.binaries.shell import run_binary
from distributed.run.config import SHARED_SECTIONS
from distributed.run.gin_reader import presets
from distributed.run.loading import BUILT_IN_ALGORITHMS, settings_class_of
from distributed.run.section import Section
from distributed.run.shorthands import ALGORITHM_SECTION, SHORTHANDS

_ALGORITHM = flags.DEFINE_string("algorithm", None, "List only this algorithm's own section.")


def main() -> None:
    names = [_ALGORITHM.value] if _ALGORITHM.value else BUILT_IN_ALGORITHMS
    for section in (*SHARED_SECTIONS.values(), *map(settings_class_of, names)):
        print(_listed(section))
    print(f"# Presets: {', '.join(presets())}")


def _listed(section: type[Section]) -> str:
    name, defaults = section.__name__, section()
    own = name if section in SHARED_SECTIONS.values() else ALGORITHM_SECTION
    flag_of = {each.field: flag for flag, each in SHORTHANDS.items() if each.section == own}
    lines = [f"# ---- {name}: {(inspect.getdoc(section) or '').splitlines()[0]}", ""]
    for field in dataclasses.fields(section):
        flag = f" Flag: --{flag_of[field.name]}." if field.name in flag_of else ""
        lines += [
            f"# {field.metadata.get('doc', '')}{flag}",
            f"{name}.{field.name} = {getattr(defaults, field.name)!r}",
        ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    run_binary(main)
