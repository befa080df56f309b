"""Runs examples/llvm_inliner/ briefly, on a real clang."""

import json
import re
import shutil

import numpy as np
import pytest

from tests.support.commands import ROOT, read_json

pytestmark = pytest.mark.skipif(not shutil.which("clang-19"), reason="clang-19 is not installed")

GIN = ("--gin_files=inliner.gin", "--eval_episodes=2")
CPP = """
#include "outside.h"
template <int N> int small(int x) {{ return x * N + {number}; }}
template <int N> int large(int x) {{
  for (int i = 0; i < x; ++i) x = outside(x + N) ^ outside(i) ^ outside(small<N>(i));
  return x;
}}
template <int N> int chain(int x) {{
  if constexpr (N == 0) return x;
  else return chain<N - 1>(large<N>(small<N>(x)) + large<N>(x));
}}
int entry(int x) {{ return chain<{number} + 8>(x); }}
"""
C = """
#include "outside.h"
static int twice(int x) { return outside(outside(x)); }
int entry(int x) { return twice(x) + twice(SCALE * x); }
"""


@pytest.fixture
def sources(desk):
    shutil.copytree(ROOT / "examples/llvm_inliner", desk.folder, dirs_exist_ok=True)
    (folder := desk.folder / "my sources").mkdir()
    (folder / "outside.h").write_text("int outside(int);")
    (folder / "plain.c").write_text(C)
    (folder / "no_calls.c").write_text("int entry(int x) { return x; }")
    (folder / "broken.c").write_text("int entry(")
    for number in range(4):
        (folder / f"chain_{number}.cc").write_text(CPP.format(number=number))
    return folder


@pytest.mark.slow
def test_from_sources_to_a_tflite_inliner(desk, sources):
    output = desk.python("corpus.py", sources, "corpus", "--held_out=0.4", "--", "-DSCALE=3")
    assert re.search(r"Skipped broken\.c: .*error:", output)
    modules = read_json(desk.folder / "corpus/corpus.json")["modules"]
    training = [each for each in modules if each["split"] == "train"]
    held_out = [each for each in modules if each["split"] == "held_out"]
    assert len(modules) == 6

    desk.python("record.py", "corpus", "heuristic.npz")
    with np.load(desk.folder / "heuristic.npz") as recorded:
        assert len(recorded["action"]) == sum(each["decisions"] for each in training)
        assert set(recorded["action"]) == {0, 1}
        assert recorded["observation"].shape[1] == 37  # Of 39, two are for the heuristic's answer.

    cloning = ("--root_dir=clone", "--demonstrations=heuristic.npz", "--n_epochs=200")
    assert "has a mean return of 0 over" in desk.rollcast("pretrain", *cloning, *GIN)
    short = ("--total_timesteps=768", "--n_steps=384", "--batch_size=192")
    desk.train("--init_from=clone", *short, *GIN)
    assert desk.summary()["updates"] == 2
    tasks = read_json(desk.run / "tasks.json")["train"]
    assert tasks.keys() == {each["name"] for each in training if each["decisions"]}
    assert desk.play("--episodes=1")["tasks"].keys() <= tasks.keys()

    desk.rollcast("export", "--root_dir=run", "--which=final", "--format=tflite", "--output=lite")
    report = desk.python("report.py", "corpus", "run")
    assert desk.python("report.py", "corpus", "lite/policy.tflite").endswith(report)
    total = sum(each["size"] for each in held_out)
    assert re.search(rf"{total:,} +[\d,]+ +[-+][\d.]+%  all {len(held_out)} modules", report)


def test_a_corpus_takes_each_file_with_its_flags_from_compile_commands(desk, sources):
    flags = "-DSCALE=3 -O0 -g -Werror -MD -MF plain.d -o plain.o -c"
    entries = [
        {"file": "plain.c", "command": f"ccache gcc {flags} '{sources}/plain.c'"},
        {"file": "chain_1.cc", "arguments": ["g++", "-std=c++17", "-c", "chain_1.cc"]},
    ]
    database = desk.folder / "compile_commands.json"
    database.write_text(json.dumps([each | {"directory": str(sources)} for each in entries]))
    before = set(sources.iterdir())
    desk.python("corpus.py", database, "corpus", "--held_out=0")
    modules = read_json(desk.folder / "corpus/corpus.json")["modules"]
    assert [each["name"] for each in modules if each["decisions"]] == ["plain.c", "chain_1.cc"]
    assert set(sources.iterdir()) == before
    assert "holds a corpus already" in desk.python("corpus.py", database, "corpus", status=2)
