"""The version of each stored format. A release reads its own and every earlier one."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distributed.config.errors import SettingsError

VERSION_KEY = "format_version"


@dataclasses.dataclass(frozen=True)
class Format:
    """A stored format, with the version that this release writes."""

    version: int

    def stamped(self, content: Mapping[str, Any]) -> dict[str, Any]:
        return {VERSION_KEY: self.version, **content}

    def version_of(self, stored: Mapping[str, Any], path: Path) -> int:
        """Returns the version of what was read, or raises `SettingsError` if it is a later one."""
        version = stored.get(VERSION_KEY)
        if type(version) is not int or version < 1:
            raise SettingsError(f"{path} is damaged or is not Rollcast's: it has no {VERSION_KEY}.")
        if version > self.version:
            raise SettingsError(
                f"{path} has format version {version}, and this Rollcast reads up to version "
                f"{self.version}. Upgrade Rollcast."
            )
        return version


# Version 1 of these two dropped whatever looked like credentials; 2 marks what it hides.
CONFIG = Format(3)
RUN = Format(2)
OPERATIVE_CONFIG = Format(1)
SUMMARY = Format(1)
LEASE = Format(1)
CHECKPOINT = Format(1)
EXPORT = Format(1)
MONITOR = Format(1)
REPLAY = Format(2)  # In version 2, the images of a block may be compressed.
PLAY_REPORT = Format(1)
STATUS_REPORT = Format(1)
TASK_REPORT = Format(1)
DEMONSTRATIONS = Format(1)
PRETRAIN_REPORT = Format(1)
OPPONENT_POOL = Format(1)
RATINGS = Format(1)
SWEEP = Format(2)  # Version 2 may have a journal of later changes beside it.
COMPARISON = Format(1)
SLURM_NOTICE = Format(1)
LIVE_CHANGES = Format(1)

ADDED_SETTINGS: dict[int, dict[str, Any]] = {
    2: {
        "Collection.max_non_finite_share": 0.0,
        "Collection.lockstep": True,
        "Collection.whole_episodes": False,
        "Collection.rewrite_rewards": None,
        "Collection.noise_correlation": 0.0,
        "Env.task_key": None,
        "Env.agent_id": False,
        "Env.global_state": None,
        "SelfPlay.enabled": False,
        "SelfPlay.pool_size": 10,
        "SelfPlay.snapshot_freq": None,
        "SelfPlay.latest_share": 0.5,
        "SelfPlay.random_share": 0.0,
        "SelfPlay.opponent": None,
        "Policy.memory": None,
        "Policy.memory_size": 128,
        "Policy.memory_inputs": [],
        "PPO.sequence_length": 32,
        "PPO.critic_warm_up": 0,
        "PPO.baseline": "critic",
        "PPO.baseline_decay": 0.8,
        "Pretrain.n_epochs": None,
        "Pretrain.batch_size": 256,
        "Pretrain.learning_rate": None,
        "Pretrain.held_out": 0.1,
        "Pretrain.label_smoothing": 0.02,
        "Pretrain.min_std": 0.2,
        "Pretrain.sequence_length": 64,
        "Pretrain.freeze_normalization": True,
        "SAC.critic_warm_up": 0,
        "SAC.imitation_steps": 0,
        "SAC.target_entropy_share": 0.5,
        "SAC.priority_max_share": 0.0,
        "Policy.images": {},
        "Policy.detect_grids": False,
        "Policy.pad_images": False,
        "Policy.image_bounds": None,
        "Policy.max_action_range": 1e6,
        "Policy.model": None,
        "Policy.raw_fields": [],
        "Policy.quantile_fields": [],
        "PPO.optimizer": "adam",
        "PPO.weight_decay": None,
        "PPO.learning_rate_warm_up": 0.0,
        "PPO.learning_rate_floor": 0.0,
        "PPO.clip_range_warm_up": 0.0,
        "PPO.clip_range_floor": 0.0,
        "PPO.ent_coef_schedule": "constant",
        "PPO.ent_coef_warm_up": 0.0,
        "PPO.ent_coef_floor": 0.0,
        "SAC.optimizer": "adam",
        "SAC.weight_decay": None,
        "SAC.learning_rate_schedule": "constant",
        "SAC.learning_rate_warm_up": 0.0,
        "SAC.learning_rate_floor": 0.0,
        "SAC.priority_exponent": 0.0,
        "SAC.importance_exponent": 0.4,
        "Tracking.wandb_project": None,
        "Tracking.wandb_entity": None,
        "Tracking.wandb_group": None,
        "Tracking.wandb_tags": [],
        "Tracking.wandb_offline": False,
    },
    3: {
        "Env.tolerate": [
            "normalizers",
            "shared_state",
            "varying_mission",
            "unseeded_pool",
            "out_of_space",
            "undeclared_mask",
        ],
        "Env.spaces_only": False,
        "Policy.critic_fields": [],
        "SAC.burn_in": None,
        "DQN.imitation_steps": 0,
        "Policy.normalize_images": False,
        "Policy.embed_large_discrete": False,
        "Policy.layer_losses": False,
        "PPO.clip_reward": 10.0,
        "SAC.normalize_rewards": False,
        "DQN.normalize_rewards": False,
        "DQN.rescale_targets": True,
        "Run.consecutive_seeds": True,
        "SelfPlay.detect_constant_sum": False,
        "Policy.normalize_layers": False,
        "Policy.assume_unit_scale": True,
        "DQN.advantage_learning": 0.0,
        "Policy.critic_activation_fn": None,
        "PPO.horizon": "short",
        "PPO.center_values": False,
        "PPO.desired_kl": 0.0,
        "PPO.critic_learning_rate": None,
        "SAC.horizon": "short",
        "SAC.n_atoms": 1,
        "SAC.policy_delay": 1,
        "SAC.pessimism": 1.0,
        "SAC.hindsight": False,
        "DQN.hindsight": False,
        "Policy.set_fields": [],
        "Policy.set_width": 64,
        "Policy.set_layers": 1,
        "Evaluation.metric": None,
        "Agents.policies": {},
        "Agents.fixed": {},
        "Curriculum.levels": [],
        "Curriculum.metric": "return",
        "Curriculum.promote_at": None,
        "Curriculum.episodes": 100,
        "Curriculum.fn": None,
        "Curiosity.coef": 0.0,
        "Curiosity.learning_rate": 3e-4,
    },
}
"""The settings that each version of config.gin added, with the values that repeat the behaviour
of the releases before it."""

ADDED_TERMS = {
    "Policy.model": "None",
    "Policy.raw_fields": "[]",
    "Policy.quantile_fields": "[]",
    "Policy.set_fields": "[]",
    "Agents.policies": "{}",
    "the policies that are trained": "policy",
    "Policy.memory": "None",
    "Policy.normalize_layers": "False",
    "Policy.critic_activation_fn": "None",
    "PPO.center_values": "False",
    "SAC.n_atoms": "1",
    "Policy.critic_fields": "[]",
    "Env.global_state": "None",
    "SelfPlay.enabled": "False",
    "scoring by Elo (see SelfPlay)": "False",
    "SAC.normalize_rewards": "False",
    "DQN.normalize_rewards": "False",
    "replacing NormalizeObservation (see Env.tolerate)": "False",
}
"""What the `terms` of an older run.json would have said of settings that came later."""
