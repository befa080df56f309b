"""Makes a corpus of LLVM modules from a folder of C and C++, or from a compile_commands.json.

    python corpus.py SOURCES CORPUS [--exclude=GLOB] [-- COMPILER FLAGS]

Each source file becomes one module of bitcode that has not been optimised yet. A hash of its path
puts it in the split `train` or `held_out`, so that adding files moves none to the other.
"""

import argparse
import fnmatch
import hashlib
import json
import os
import re
import shlex
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from compiler import CLANG, Compilation, CompileError, default_size, run

FORMAT_VERSION = 1
SPLITS = ("train", "held_out")
_INDEX = "corpus.json"
_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C")
_LAUNCHERS = ("ccache", "sccache", "distcc")
# What names an output, or would change how the module is optimised.
_DROPPED_WITH_VALUE = ("-o", "-MF", "-MT", "-MQ", "-MJ")
_DROPPED = re.compile(r"-(c|o.+|O.*|g.*|M[DMPFTQJ]?.*|Werror.*|flto.*|fno-inline.*|save-temps.*)")


class Source(NamedTuple):
    path: Path
    folder: Path
    flags: list[str]


class Module(NamedTuple):
    """`size` is in bytes and `decisions` counts call sites, both under plain -Oz."""

    name: str
    split: str
    file: str
    size: int
    decisions: int


def read_corpus(corpus: str | Path, split: str) -> list[Module]:
    """Returns the modules of one split, with the full path as `file`."""
    index = json.loads(Path(corpus, _INDEX).read_text())
    if index.get("format_version") != FORMAT_VERSION:
        raise ValueError(f"{corpus} has another format. Make it again with corpus.py.")
    if split not in SPLITS:
        raise ValueError(f"The split must be one of {SPLITS}, not {split!r}.")
    modules = [Module(**each) for each in index["modules"] if each["split"] == split]
    return [each._replace(file=str(Path(corpus, each.file).resolve())) for each in modules]


def find_sources(given: Path) -> dict[str, Source]:
    """Returns them by their path below the folder that holds them all."""
    if given.is_dir():
        paths = (path for path in given.rglob("*") if path.suffix in _SUFFIXES and path.is_file())
        return {str(path.relative_to(given)): Source(path, given, []) for path in sorted(paths)}
    entries = json.loads(given.read_bytes())
    sources = [_source_of(entry, given.parent) for entry in entries]
    sources = [each for each in sources if each.path.suffix in _SUFFIXES]
    root = os.path.commonpath([each.path.parent for each in sources] or ["/"])
    # A file that is compiled several times gives one module.
    return {str(each.path.relative_to(root)): each for each in sources}


def _source_of(entry: dict, beside: Path) -> Source:
    folder = beside / entry["directory"]
    path = (folder / entry["file"]).resolve()
    words = entry.get("arguments") or shlex.split(entry["command"])
    rest, flags = iter(words[2 if Path(words[0]).name in _LAUNCHERS else 1 :]), []
    for word in rest:
        if word in _DROPPED_WITH_VALUE:
            next(rest, None)
        elif not (_DROPPED.fullmatch(word) or (folder / word).resolve() == path or word == "--"):
            flags.append(word)
    return Source(path, folder, flags)


def make_module(name: str, source: Source, corpus: Path, held_out: float) -> Module:
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()
    split = SPLITS[int(digest[:8], 16) < held_out * 16**8]
    file = f"{split}/{digest[:16]}.bc"
    unoptimised = ["-Oz", "-w", "-Xclang", "-disable-llvm-passes", "-emit-llvm", "-c"]
    run(CLANG, *source.flags, *unoptimised, source.path, "-o", corpus / file, folder=source.folder)
    decisions = 0
    with Compilation(corpus / file) as compilation:
        while compilation.site:
            compilation.decide(compilation.site.heuristic)
            decisions += 1
        size = compilation.size()
    if size != (plain := default_size(corpus / file)):
        raise CompileError(f"the heuristic's answers give {size} bytes, but -Oz gives {plain}")
    return Module(name, split, file, size, decisions)


def make_corpus(sources: dict[str, Source], corpus: Path, held_out: float, jobs: int) -> None:
    def attempt(name: str) -> Module | None:
        try:
            module = make_module(name, sources[name], corpus, held_out)
        except (CompileError, OSError) as error:
            print(f"Skipped {name}: {error}", file=sys.stderr)
            return None
        print(f"{name}: {module.size:,} bytes, {module.decisions:,} decisions", flush=True)
        return module

    for split in SPLITS:
        (corpus / split).mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(jobs) as pool:
        modules = [module for module in pool.map(attempt, sources) if module]
    if not any(module.decisions for module in modules if module.split == "train"):
        sys.exit("No module for training compiled and has a call that could be inlined.")
    index = {"format_version": FORMAT_VERSION, "modules": [each._asdict() for each in modules]}
    (corpus / _INDEX).write_text(json.dumps(index, indent=1) + "\n")
    held = sum(module.split == "held_out" for module in modules)
    print(
        f"{len(modules) - held} modules for training and {held} held out; "
        f"{len(sources) - len(modules)} skipped."
    )


def main() -> None:
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sources", type=Path, help="A folder, or a compile_commands.json.")
    parser.add_argument("corpus", type=Path, help="The folder to write.")
    parser.add_argument("--exclude", action="append", default=[], help="A glob of paths to skip.")
    parser.add_argument("--held_out", type=float, default=0.25, help="The share held out.")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args(words[:end])
    if not (0 <= options.held_out < 1 and options.jobs > 0):
        parser.error("--held_out must be from 0 to below 1, and --jobs at least 1.")
    if not shutil.which(CLANG):
        parser.error(f"{CLANG} is missing. On Debian: apt-get install {CLANG}")
    if (options.corpus / _INDEX).exists():
        parser.error(f"{options.corpus} holds a corpus already. Remove it, or give another folder.")
    try:
        found = find_sources(options.sources.resolve())
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        parser.error(f"{options.sources} is no folder and no compile_commands.json: {error!r}")
    sources = {
        name: source._replace(flags=source.flags + words[end + 1 :])
        for name, source in found.items()
        if not any(fnmatch.fnmatch(name, pattern) for pattern in options.exclude)
    }
    if not sources:
        parser.error(f"{options.sources} has no C or C++ file.")
    make_corpus(sources, options.corpus.resolve(), options.held_out, options.jobs)


if __name__ == "__main__":
    main()
