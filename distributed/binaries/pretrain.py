"""Clones demonstrations into a policy, which `play`, `export` and --init_from then take.

Examples:
  rollcast pretrain --gin_files=cartpole_ppo.gin --demonstrations=expert.npz --run_id=clone
  rollcast train --gin_files=cartpole_ppo.gin --init_from=results/clone
"""

import functools

from absl import logging

from distributed.binaries.common import flag_values, shared_flags
from distributed.binaries.common.entry_point import run_binary
from distributed.binaries.common.role_setup import checked_env
from distributed.binaries.common.shared_flags import shorthand_help, with_default
from distributed.config.gin.shorthands import SHORTHANDS
from distributed.config.settings.options import Start
from distributed.config.settings.shared import Pretrain
from distributed.experience.demonstrations.store import open_demonstrations
from distributed.process.startup import prepare_tensorflow
from distributed.roles.learner.checks.launch import check_run
from distributed.roles.pretrain import checks

_OF_CLONING = {
    "n_epochs": "Passes over the demonstrations.",
    "batch_size": "Steps in one minibatch.",
    "learning_rate": "Adam's first step size.",
}
_CONFIG = shared_flags.ConfigFlags(
    listed={name: with_default(doc, Pretrain, name) for name, doc in _OF_CLONING.items()}
    | {name: shorthand_help(name) for name in SHORTHANDS if SHORTHANDS[name].section == "Env"}
    | {n: shorthand_help(n) for n in ("algorithm", "policy_kwargs", "seed", "eval_episodes")}
)
_ROOT = shared_flags.RootFlag("The run directory to write.")
_DEMONSTRATIONS = flag_values.DEFINE_string(
    "demonstrations", None, "An .npz file, or the folder of a Minari data set."
)
_FORCE = flag_values.DEFINE_bool("force", False, "Replace an earlier run.")
_INIT_FROM = flag_values.DEFINE_string(
    "init_from", None, "Start from the weights of this run directory or checkpoint folder."
)
# TF-Agents defines it as well, whenever it is imported.
_USE_GPU = flag_values.DEFINE_bool("use_gpu", False, "Train on the first GPU.", allow_override=True)


def main() -> None:
    logging.set_verbosity(logging.WARNING)
    directory = _ROOT.directory()
    path = checks.demonstrations_path(_DEMONSTRATIONS.value)
    start = Start(force=_FORCE.value, init_from=_INIT_FROM.value, run_id=_ROOT.run_id.value)
    config = checks.load_pretrain_config(directory, _CONFIG.sources(), start)
    config, env_report = checks.check_env_or_spaces(config, checked_env)
    checked_run = check_run(config, env_report, directory, start, trains=False)
    # Not the system's temporary folder, which may be in memory.
    scratch = next(each for each in (directory.root, *directory.root.parents) if each.exists())
    has_memory = bool(config.policy.memory)
    with open_demonstrations(path, checked_run.spec, scratch, needs_episodes=has_memory) as data:
        config = checks.with_unseen_episodes(checked_run.config, checked_run.spec, data)
        checked_run = checked_run._replace(config=config)
        prepare_tensorflow(convolutions=checked_run.spec.has_images, use_gpu=_USE_GPU.value)
        from distributed.roles.pretrain.job import pretrain

        say = functools.partial(print, flush=True)
        report = pretrain(checked_run, data, str(path), _USE_GPU.value, say)
    metric = config.evaluation.metric or "return"
    if config.env.spaces_only:
        print(f"The clone is in {directory.root}. With no simulator, it has no score.")
        return
    print(
        f"The clone in {directory.root} has a mean {metric} of {report['eval_return']:g} over "
        f"{config.evaluation.episodes} episode(s)."
    )


if __name__ == "__main__":
    run_binary(main)
