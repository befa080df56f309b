"""Records what -Oz decides on the training modules, as demonstrations for `rollcast pretrain`."""

import argparse

import numpy as np
from compiler import Compilation
from corpus import read_corpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("output", help="The .npz file to write.")
    parser.add_argument("--max_decisions", type=int, default=5000, help="Skip larger modules.")
    options = parser.parse_args()
    sites, starts = [], []
    for module in read_corpus(options.corpus, "train"):
        if 0 < module.decisions <= options.max_decisions:
            starts.append(len(sites))
            with Compilation(module.file) as compilation:
                while site := compilation.site:
                    sites.append(site)
                    compilation.decide(site.heuristic)
    if not sites:
        parser.error("No module is that small. Raise --max_decisions.")
    np.savez_compressed(
        options.output,
        observation=[site.features for site in sites],
        action=[site.heuristic for site in sites],
        episode_start=np.isin(np.arange(len(sites)), starts),
    )
    print(f"Recorded {len(sites):,} decisions in {len(starts)} modules.")


if __name__ == "__main__":
    main()
