"""The API as scripts and notebooks call it."""

import json

import pytest

from tests.support.commands import read_json, read_table

ENV = """
import json, sys
import gymnasium
import distributed
from tests.support.known_answers import Sleepy

class Own(Sleepy):
    pass
"""
TWO_THREADS = """
import concurrent.futures, gin

gymnasium.register("Own-v0", Own, max_episode_steps=4)

def trial(name, env, order):
    kinds = []

    def listen(event):
        kinds.append(event.kind)
        if event.kind == "update":
            getattr(event, order)()

    def fitness(result):
        tables = ("monitor.csv", "eval_monitor.csv", "metrics.csv")
        kinds.append([(result.root_dir / table).read_text() for table in tables])
        return 100 + result.eval_return

    result = distributed.train(
        name, gin_bindings=["Run.log_freq = 64", "Evaluation.video = False"], env=env,
        total_timesteps=1e9, n_steps=64, collectors=1, eval_freq=0, eval_episodes=2, quiet=True,
        callbacks=[listen], fitness_fn=fitness, prune_fn=lambda config: name == "never",
    )
    return result.state, result.fitness, kinds

if __name__ == "__main__":
    with concurrent.futures.ThreadPoolExecutor() as pool:
        results = list(pool.map(trial, ["run", "other"], ["Own-v0", Own], ["stop", "prune"]))
    evaluated = distributed.evaluate("run", env=Own).fitness
    print(json.dumps([*results, evaluated, gin.config_str(), "tensorflow" in sys.modules]))
"""


def test_a_script_trains_its_own_env_in_two_threads(desk):
    (desk.folder / "my-script.py").write_text(ENV + TWO_THREADS)
    stopped, pruned, evaluated, gin_state, has_tensorflow = json.loads(desk.python("my-script.py"))
    assert (gin_state, has_tensorflow) == ("", False)

    state, fitness, (*kinds, tables) = stopped
    assert (state, fitness, evaluated, desk.markers()) == ("finished", 104, 10, ["finished"])
    assert (kinds[0], kinds[-3:]) == ("update", ["checkpoint", "evaluation", "end"])
    names = ("monitor.csv", "eval_monitor.csv", "metrics.csv")
    assert tables == [(desk.run / name).read_text() for name in names]
    assert (desk.run / "train_fitness.txt").read_text() == "104.0\n"
    assert desk.play()["returns"] == [4, 4]

    other = desk.folder / "other"
    assert (pruned[0], pruned[1], pruned[2][-1]) == ("pruned", float("-inf"), "end")
    assert read_json(other / "summary.json")["state"] == "pruned"
    assert (other / "pruned").exists()
    assert not (other / "finished").exists()
    assert list(other.glob("checkpoints/step-*"))
    assert {row["r"] for row in read_table(other / "monitor.csv")} <= {10}


def test_a_notebook_trains_an_imported_env_and_a_late_prune_counts(desk):
    cell = """
import asyncio, distributed
from tests.support.known_answers import Constant

class Pruner(distributed.Callback):
    def on_evaluation(self, event):
        event.prune()

async def cell():
    return distributed.train(
        env=Constant, run_id="mine", total_timesteps=16, n_steps=16, eval_freq=0, callbacks=Pruner
    )

print(asyncio.run(cell()).fitness)
"""
    assert desk.python("-c", cell).endswith("\n-inf\n")
    run = desk.folder / "results/mine"
    assert read_json(run / "summary.json")["state"] == "pruned"
    assert [(run / name).exists() for name in ("pruned", "finished")] == [True, False]


@pytest.mark.parametrize(
    ("code", "is_script", "fix"),
    [
        ("distributed.train(env=Own)", False, "Move it to a module"),
        ("distributed.train(env=Own)", True, "put the call that trains under `if __name__"),
        (
            "distributed.train(env=Own)\nif __name__ == '__main__': pass",
            True,
            "Put that call under `if __name__",
        ),
        (
            "if __name__ == '__main__':\n"
            "  gymnasium.register('Own-v0', Own)\n"
            "  distributed.train(env='Own-v0')",
            True,
            "Call gymnasium.register at the top level",
        ),
    ],
    ids=["notebook", "no_guard", "outside_the_guard", "registered_inside_the_guard"],
)
def test_an_env_that_others_cannot_import_is_refused_with_the_fix(desk, code, is_script, fix):
    (desk.folder / "script.py").write_text(ENV + code)
    before = desk.contents()
    output = desk.python(*["script.py"] if is_script else ["-c", ENV + code], status=1)
    assert fix in output.partition("SettingsError: ")[2]
    assert desk.contents() == before


def test_a_prune_fn_named_in_gin_prunes_the_command(desk):
    hook = "--gin_bindings=Hooks.prune_fn = 'tests.support.user_code:learns_too_fast'"
    assert "is pruned" in desk.train("--env=CartPole-v1", "--learning_rate=0.5", hook)
    assert sorted(path.name for path in desk.run.iterdir()) == ["pruned", "train_fitness.txt"]
