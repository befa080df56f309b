"""Compiles the held-out modules with a policy, and prints their sizes beside those of -Oz."""

import argparse
import math
import statistics
from collections.abc import Callable

import numpy as np
from compiler import Compilation
from corpus import SPLITS, Module, read_corpus

import distributed

Policy = Callable[[np.ndarray], int]


def load_tflite(path: str) -> Policy:
    import tensorflow as tf

    act = tf.lite.Interpreter(path).get_signature_runner()
    return lambda features: act(observation=features[None])["action"][0]


def size_with(policy: Policy, module: Module) -> int:
    with Compilation(module.file) as compilation:
        while compilation.site:
            compilation.decide(policy(compilation.site.features))
        return compilation.size()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("policy", help="A run directory, for its final policy, or a .tflite file.")
    parser.add_argument("--split", choices=SPLITS, default="held_out")
    parser.add_argument("--max_decisions", type=int, default=math.inf, help="Skip larger modules.")
    options = parser.parse_args()
    modules = read_corpus(options.corpus, options.split)
    modules = [each for each in modules if each.size and each.decisions <= options.max_decisions]
    if not modules:
        parser.error(f"The corpus has no such module in {options.split}.")
    is_tflite = options.policy.endswith(".tflite")
    policy = (
        load_tflite(options.policy)
        if is_tflite
        else distributed.load_policy(options.policy, "final")
    )
    print(f"{'-Oz':>10} {'Policy':>10} {'Change':>8}  Module")
    sizes = []
    for module in modules:
        sizes.append(size_with(policy, module))
        print(_row(module.size, sizes[-1], module.name), flush=True)
    print(_row(sum(each.size for each in modules), sum(sizes), f"all {len(modules)} modules"))
    changes = [size / each.size - 1 for size, each in zip(sizes, modules, strict=True)]
    print(
        f"The mean change is {statistics.fmean(changes):+.2%}; "
        f"{sum(x < 0 for x in changes)} modules shrink, and {sum(x > 0 for x in changes)} grow."
    )


def _row(default: int, size: int, name: str) -> str:
    return f"{default:>10,} {size:>10,} {size / default - 1:>+8.2%}  {name}"


if __name__ == "__main__":
    main()
