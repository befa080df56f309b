"""The settings that every algorithm shares.

Environment workers import this under other interpreters, so it needs only the standard library.
"""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any, Literal

from distributed.config.errors import SettingsError
from distributed.config.settings.section import Section, setting, share
from distributed.config.user_code import own_traceback
from distributed.config.values import Reference, storable

Activation = Literal["tanh", "relu", "elu", "gelu", "silu", "leaky_relu", "sigmoid"]
Schedule = Literal["constant", "linear", "cosine"]
Hazard = Literal[
    "normalizers",
    "shared_state",
    "varying_mission",
    "unseeded_pool",
    "out_of_space",
    "undeclared_mask",
]
RANDOM = "random"
"""The opponent that plays any legal move."""
POLICY = "policy"
"""The name of a run's policy, if it has only one."""
POLICY_NAME = r"(?!saved_model\b)[A-Za-z][A-Za-z0-9_]{0,63}"
WIDEST_ACTION_RANGE = 1e15
SET_HEADS = 2
"""The heads of attention among the rows of sets."""
_LONGEST_ONE_HOT = 1_024


@dataclasses.dataclass(frozen=True)
class Run(Section):
    """What to run, and for how long."""

    algorithm: str = setting(
        "ppo", "'ppo', 'sac', 'dqn', 'tf_agents', or a 'module:Builder'.", agreed="weights"
    )
    total_timesteps: int = setting(1_000_000, "Environment steps in the run's lifetime.", least=1)
    seed: int = setting(0, "Seeds the weights and the environments.", least=0, most=2**31 - 1)
    consecutive_seeds: bool = setting(
        False, "Seed environment i with seed + i. Runs with nearby seeds then share episodes."
    )
    deterministic: bool = setting(
        False, "Repeat a PPO run bit for bit on the same machine.", agreed="roles"
    )
    save_freq: int = setting(100_000, "Steps between checkpoints; 0 saves none by steps.", least=0)
    save_interval_s: float = setting(600.0, "Most seconds between checkpoints.", above=0)
    keep_checkpoints: int = setting(3, "How many of the newest checkpoints are kept.", least=1)
    log_freq: int | None = setting(
        None, "Steps between rows of metrics. None: a thousandth of the run.", least=1
    )
    xla: bool | None = setting(
        None, "Compile the gradients with XLA. None: small networks in a long run on a CPU."
    )
    mixed_precision: bool | None = setting(
        None, "Train image encoders in bfloat16. None: on CPUs that have it."
    )
    learner_threads: int | None = setting(
        None, "Threads for the update. None: from the cores and the network.", least=1, most=1024
    )


@dataclasses.dataclass(frozen=True)
class Env(Section):
    """The environment, and where it runs."""

    id: str | None = setting(
        None, "A Gymnasium id, 'module:Id-v0' or 'module:callable'.", agreed="run"
    )
    kwargs: dict[str, Any] = setting({}, "Keyword arguments for the environment.", agreed="run")
    wrappers: tuple[Reference, ...] = setting(
        (), "Wrappers to apply, innermost first.", agreed="run"
    )
    max_episode_steps: int | None = setting(
        None, "Time limit of an episode. None: the environment's own.", least=1, agreed="roles"
    )
    info_metrics: tuple[str, ...] = setting((), "Numbers to report from an episode's last info.")
    task_key: str | None = setting(
        None, "The key in a reset's or a last step's info that names the task.", agreed="roles"
    )
    agent_id: bool = setting(
        False, "With several agents: tell the policy which one it is, in the field 'agent_id'."
    )
    global_state: Literal["state", "observations"] | None = setting(
        None,
        "With several agents: critics also see the environment's 'state', or all 'observations'.",
        agreed="weights",
    )
    native_vector: bool = setting(True, "Use the environment's own vector form if it has one.")
    workers: int = setting(
        0, "Worker processes per collector; 0 steps in the collector itself.", least=0, most=1024
    )
    python: str | None = setting(None, "Run the workers under this Python interpreter.")
    executable: str | None = setting(None, "A simulator build that speaks the wire protocol.")
    args: str = setting("", "Its shell-quoted arguments; {worker} becomes the worker's index.")
    start_timeout_s: float = setting(120.0, "Deadline for making the environment.", above=0)
    step_timeout_s: float = setting(60.0, "Deadline for one reset or step.", above=0)
    max_restarts: int = setting(
        3, "Times in a row that a failed worker is replaced before the run ends.", least=0
    )
    spaces_only: bool = setting(
        False, "For `pretrain`: use only the environment's spaces, since it cannot be stepped."
    )
    tolerate: tuple[Hazard, ...] = setting(
        (), "Faults of the environment to neither put right nor refuse. Results may be wrong."
    )


@dataclasses.dataclass(frozen=True)
class Collection(Section):
    """The shape of an unroll, and how many collectors make them."""

    collectors: int | None = setting(
        None,
        "How many `train` starts. None: 2 for PPO, 1 with a replay, or what suits the cores.",
        least=1,
        most=10_000,
    )
    envs_per_collector: int | None = setting(
        None,
        "Environments in one collector. None: 8 for PPO, 1 with a replay, or what suits the cores.",
        least=1,
        most=65_536,
        agreed="roles",
    )
    unroll_length: int | None = setting(
        None, "Steps per env in one unroll. None: derived.", least=1, most=1_000_000, agreed="roles"
    )
    max_non_finite_share: float = setting(
        0.0,
        "The share of recent unrolls that may be dropped for a NaN or an infinity. 0: one ends "
        "the run.",
        least=0,
        most=0.5,
    )
    lockstep: bool = setting(
        False, "Step all of a collector's workers together, rather than whichever are ready."
    )
    whole_episodes: bool = setting(False, "Train on complete episodes only.", agreed="roles")
    rewrite_rewards: Reference | None = setting(
        None, "With whole_episodes: returns new rewards for a complete episode.", agreed="roles"
    )
    noise_correlation: float | None = setting(
        None,
        "How closely a step's exploration noise follows the last's. None: 0, or 0.9 for SAC with "
        "a long horizon.",
        least=0,
        most=0.999,
    )


@dataclasses.dataclass(frozen=True)
class Policy(Section):
    """The networks. `--policy_kwargs` sets these by key."""

    net_arch: tuple[int, ...] | dict[str, tuple[int, ...]] | None = setting(
        None, "Hidden layers: a list, or a dict of 'pi' and 'vf' or 'qf'. None: by algorithm."
    )
    activation_fn: Activation | Reference | None = setting(
        None, "Activation of the hidden layers. None: by algorithm and spaces.", agreed="weights"
    )
    critic_activation_fn: Activation | None = setting(
        None,
        "The same for PPO's critic. None: activation_fn if that is given, and else by the spaces.",
        agreed="weights",
    )
    normalize_layers: bool | Literal["critic"] | None = setting(
        None,
        "Scale each hidden layer to a root mean square of 1, before its activation; 'critic' does "
        "so only in PPO's critic. None: by algorithm and spaces.",
        agreed="weights",
    )
    assume_unit_scale: bool | None = setting(
        None,
        "Start the statistics of observations from a variance of 1, and keep it above 1e-8, so "
        "that their units matter. None: False.",
    )
    cnn: Literal["nature", "light"] = setting(
        "nature", "The encoder of image observations.", agreed="weights"
    )
    features_dim: int | None = setting(
        None,
        "Width of the image encoder's output. None: 512, or 256 for 'light' and for grids.",
        least=1,
        most=65_536,
        agreed="weights",
    )
    images: dict[str, Literal["hw", "hwc", "chw", "shwc", "vector"]] = setting(
        {}, "By field, its layout as an image, or 'vector' for none. Others go by their shape."
    )
    detect_grids: bool | None = setting(
        None,
        "Take boards and other small grids for images, and convolve them with stride 1. None: "
        "unless there is a Policy.encoder or a Policy.model.",
    )
    pad_images: bool | None = setting(
        None, "Pad images so that the CNN sees their last rows and columns. None: True."
    )
    normalize_images: bool | None = setting(
        None,
        "Subtract the mean image, and scale by the contrast. None: unless there is a "
        "Policy.encoder, Policy.model, Policy.image_bounds or Policy.standardize_images.",
    )
    embed_large_discrete: bool | None = setting(
        None,
        "Look a Discrete of over 1,024 values up in a table, in place of a one-hot row. None: "
        "unless there is a Policy.encoder or Policy.model.",
    )
    layer_losses: bool = setting(
        True, "Add the regularisers and the add_loss of your Keras layers to the loss."
    )
    image_bounds: tuple[float, ...] | None = setting(
        None, "The pixels that become 0 and 1 without normalize_images. None: the space's bounds."
    )
    max_action_range: float | None = setting(
        None, "Action bounds that are further apart stand for none. None: 1e15.", above=0
    )
    standardize_images: bool = setting(
        False, "First give each image a mean of 0 and a variance of 1.", agreed="weights"
    )
    encoder: Reference | None = setting(
        None, "Your own encoder: given the EnvSpec, it returns a Keras layer.", agreed="weights"
    )
    model: Reference | None = setting(
        None, "Your own whole model: called with the EnvSpec, it returns a layer.", agreed="weights"
    )
    critic_fields: tuple[str, ...] = setting(
        (), "Fields of a Dict observation that only critics see.", agreed="weights"
    )
    raw_fields: tuple[str, ...] = setting(
        (), "Fields that reach the network unprepared, in their own type.", agreed="weights"
    )
    quantile_fields: tuple[str, ...] = setting(
        (), "Box fields that are normalised by their quantiles, for heavy tails.", agreed="weights"
    )
    set_fields: tuple[str, ...] = setting(
        (),
        "Box fields of the shape [items, features] whose rows are a set. A row of zeros is absent.",
        agreed="weights",
    )
    set_width: int = setting(
        64, "Numbers that encode a row of a set.", least=2, most=4096, agreed="weights"
    )
    set_layers: int = setting(
        1,
        "Layers in which the rows of sets attend to each other.",
        least=0,
        most=32,
        agreed="weights",
    )
    memory: Literal["gru", "lstm", "model"] | None = setting(
        None,
        "A recurrent core, or 'model' if Policy.model has a state of its own. None: no memory.",
        agreed="weights",
    )
    memory_size: int = setting(
        128, "Width of the recurrent core.", least=1, most=8192, agreed="weights"
    )
    memory_inputs: tuple[Literal["action", "reward"], ...] = setting(
        (), "Also give the core the last 'action', the last 'reward', or both.", agreed="weights"
    )
    share_features_extractor: bool = setting(
        True, "PPO's actor and critic share one encoder.", agreed="weights"
    )
    ortho_init: bool | None = setting(None, "Orthogonal initial weights. None: only for PPO.")
    log_std_init: float | None = setting(
        None,
        "PPO's first log standard deviation of Box actions. None: by PPO.horizon, or 0.",
        least=-20,
        most=2,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        by_head = self.net_arch if isinstance(self.net_arch, dict) else {"pi": self.net_arch or ()}
        for head, widths in by_head.items():
            if head not in ("pi", "vf", "qf"):
                raise SettingsError(f"Policy.net_arch has the key {head!r}; use pi, vf or qf.")
            if not all(1 <= width <= 65_536 for width in widths):
                raise SettingsError(f"Policy.net_arch needs widths from 1 to 65,536: {widths}.")
        if (bounds := self.image_bounds) and not (len(bounds) == 2 and bounds[0] < bounds[1]):
            raise SettingsError(f"Policy.image_bounds must be like [0, 1], not {list(bounds)}.")
        if self.model and (self.encoder or not self.share_features_extractor):
            raise SettingsError(
                "Policy.model is the whole network, so Policy.encoder and "
                "Policy.share_features_extractor cannot be set with it."
            )
        if self.memory == "model" and not self.model:
            raise SettingsError("Policy.memory = 'model' needs a Policy.model that has a state.")
        if self.memory_inputs and not self.memory:
            raise SettingsError("Policy.memory_inputs needs Policy.memory = 'gru' or 'lstm'.")
        for one, other in itertools.combinations(
            ("raw_fields", "quantile_fields", "set_fields"), 2
        ):
            if both := set(getattr(self, one)) & set(getattr(self, other)):
                raise SettingsError(f"Policy.{one} and Policy.{other} both name {min(both)!r}.")
        if self.set_fields and not self.has_built_in_encoder:
            raise SettingsError(
                "Policy.set_fields is for the built-in encoder, so Policy.encoder and Policy.model "
                "cannot be set with it."
            )
        if self.set_width % SET_HEADS:
            raise SettingsError(f"Policy.set_width must be even, not {self.set_width}.")

    @property
    def has_built_in_encoder(self) -> bool:
        return self.encoder is None and self.model is None

    @property
    def detects_grids(self) -> bool:
        return self.has_built_in_encoder if self.detect_grids is None else self.detect_grids

    @property
    def normalizes_images(self) -> bool:
        if self.normalize_images is not None:
            return self.normalize_images
        return self.has_built_in_encoder and not (self.image_bounds or self.standardize_images)

    @property
    def embeds_large_discrete(self) -> bool:
        return self.has_built_in_encoder and self.embed_large_discrete is not False

    def embeds(self, field: str, choices: Sequence[int]) -> bool:
        """Whether a discrete field, whose elements have so many values each, is embedded."""
        is_large = max(choices, default=0) > _LONGEST_ONE_HOT
        return is_large and self.embeds_large_discrete and field not in self.raw_fields

    def require_heads(self, *heads: str) -> None:
        """Refuses layers for a head that the algorithm lacks, as its own would then have none."""
        for head in self.net_arch if isinstance(self.net_arch, dict) else ():
            if head not in heads:
                raise SettingsError(
                    f"Policy.net_arch has the key {head!r}, and this algorithm's are "
                    f"{' and '.join(map(repr, heads))}."
                )

    def layers(self, head: str) -> tuple[int, ...]:
        """Returns the hidden widths of the head 'pi', 'vf' or 'qf'."""
        if isinstance(self.net_arch, dict):
            return self.net_arch.get(head, ())
        return self.net_arch or ()


@dataclasses.dataclass(frozen=True)
class Evaluation(Section):
    """How snapshots and the final policy are scored."""

    freq: int = setting(50_000, "Steps between snapshots; 0 scores only the final policy.", least=0)
    episodes: int = setting(10, "Episodes in one score.", least=1, most=1_000_000)
    metric: str | None = setting(
        None,
        "A key of each episode's last info, whose mean is the score. More is better. None: the "
        "return, or the Elo against opponents.",
    )
    greedy: bool | None = setting(
        None, "Take the likeliest action rather than a sample. None: whichever scores better."
    )
    seed: int = setting(
        10_000, "Episode i of every score is seeded with seed + i.", least=0, most=2**31 - 1
    )
    episode_cap: int | None = setting(
        None,
        "An episode is cut after this many steps. None: 27,000, unless episodes run longer.",
        least=1,
    )
    video: bool = setting(True, "Record the best policy so far, if the environment can render.")
    video_interval_s: float = setting(60.0, "Least seconds between two videos.", least=0)
    video_frames: int = setting(1_000, "Most frames in one video.", least=1)
    video_budget_s: float = setting(
        15.0, "A video ends once recording it has taken this many seconds.", above=0
    )
    stop_at_return: float | None = setting(
        None, "End the run once a snapshot reaches this, in its score and in selection."
    )
    patience: int | None = setting(
        None, "End the run after this many scores in a row without a new best.", least=1
    )
    env_id: str | None = setting(
        None, "Evaluate on this instead of Env.id, with the wrappers but without Env.kwargs."
    )
    env_kwargs: dict[str, Any] = setting({}, "Merged by key over Env.kwargs.")
    wrappers: tuple[Reference, ...] | None = setting(None, "Used instead of Env.wrappers.")
    max_episode_steps: int | None = setting(None, "Used instead of Env.max_episode_steps.", least=1)

    def env(self, training: Env) -> Env:
        """Returns the settings of the evaluation environment."""
        inherited = training.kwargs if self.env_id in (None, training.id) else {}
        return dataclasses.replace(
            training,
            id=self.env_id or training.id,
            kwargs=inherited | self.env_kwargs,
            wrappers=training.wrappers if self.wrappers is None else self.wrappers,
            max_episode_steps=self.max_episode_steps or training.max_episode_steps,
        )


@dataclasses.dataclass(frozen=True)
class Curriculum(Section):
    """Attributes of the environments that change as the run goes on."""

    levels: tuple[dict[str, Any], ...] = setting(
        (), "Each level's attributes, which are set before an environment's next reset."
    )
    metric: str = setting(
        "return", "What a level is judged by: 'return', or a key of the last info.", agreed="roles"
    )
    promote_at: float | tuple[float, ...] | None = setting(
        None,
        "The metric's mean at which the run moves on: one number, or one for each level but the "
        "last.",
        live=True,
    )
    episodes: int = setting(
        100, "The latest episodes on a level that this mean is of.", least=1, most=1_000_000
    )
    fn: Reference | None = setting(
        None, "In place of levels: given the share of the run done, it returns the attributes."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        promotions = max(0, len(self.levels) - 1)
        if self.fn and self.levels:
            raise SettingsError("Curriculum.fn takes the place of Curriculum.levels. Give one.")
        if promotions and self.promote_at is None:
            raise SettingsError(
                "Curriculum.levels needs Curriculum.promote_at, the mean of Curriculum.metric at "
                "which the run moves on."
            )
        if self.promote_at is not None and not self.levels:
            raise SettingsError("Curriculum.promote_at needs Curriculum.levels.")
        if isinstance(self.promote_at, tuple) and len(self.promote_at) != promotions:
            raise SettingsError(
                f"Curriculum.promote_at needs one number for each level but the last, which makes "
                f"{promotions}, or one number for all. It has {len(self.promote_at)}."
            )

    @property
    def is_used(self) -> bool:
        return bool(self.levels or self.fn)

    def attributes_of(self, level: int) -> dict[str, Any]:
        """Returns those of a level, counted from 1, over what the levels before it have set."""
        return {name: value for each in self.levels[:level] for name, value in each.items()}

    def attributes_at(self, progress: float) -> dict[str, Any]:
        """Returns what `fn` gives when this share of the run is done."""
        assert self.fn
        call = f"Curriculum.fn ({self.fn.path}) was given {progress:g}"
        try:
            attributes = storable(self.fn.load()(progress))
        except Exception as error:
            raise SettingsError(f"{call}, and failed:\n{own_traceback(error)}") from error
        if not (isinstance(attributes, dict) and all(isinstance(n, str) for n in attributes)):
            raise SettingsError(f"{call}, and must return a dict by name, not {attributes!r:.80}.")
        return attributes

    def milestones(self) -> list[dict[str, Any]]:
        """Returns every level's attributes, or those of `fn` at the start, halfway and the end."""
        if self.fn:
            return [self.attributes_at(progress) for progress in (0.0, 0.5, 1.0)]
        return [self.attributes_of(index + 1) for index in range(len(self.levels))]


@dataclasses.dataclass(frozen=True)
class Curiosity(Section):
    """A bonus for novel observations, which only training sees."""

    coef: float = setting(
        0.0,
        "The bonus's size beside the normalised rewards; 0 gives none.",
        least=0,
        most=1000,
        agreed="roles",
        live=True,
    )
    learning_rate: float = setting(
        3e-4, "How fast an observation stops being novel.", above=0, most=10
    )


@dataclasses.dataclass(frozen=True)
class Agents(Section):
    """Which agents of a PettingZoo environment share a policy, and which policies are trained."""

    policies: dict[str, tuple[str, ...]] = setting(
        {},
        "By a policy's name, its agents, with * for any text. Empty: a policy for each kind of "
        "spaces.",
        agreed="weights",
    )
    fixed: dict[str, str] = setting(
        {},
        "By a policy's name, what plays it in place of training: as for SelfPlay.opponent.",
        agreed="roles",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.policies:
            if not re.fullmatch(POLICY_NAME, name):
                raise SettingsError(
                    f"Agents.policies has the name {name!r}. A name is also a gin scope and a "
                    "folder, so give it a letter and then up to 63 letters, digits and underscores."
                )

    @property
    def are_several(self) -> bool:
        """Whether there are several policies, once the config is fitted to the environment."""
        return len(self.policies) > 1

    @property
    def trained(self) -> list[str]:
        """The names of the policies that are trained."""
        return [n for n in self.policies if n not in self.fixed] if self.are_several else [POLICY]


@dataclasses.dataclass(frozen=True)
class SelfPlay(Section):
    """Who plays the other seats of a game, in training and in evaluation."""

    enabled: bool = setting(
        False, "Train one seat against the policy itself and its past.", agreed="run"
    )
    pool_size: int = setting(10, "Earlier policies that are kept as opponents.", least=2, most=1000)
    snapshot_freq: int | None = setting(
        None, "Steps between additions to the pool. None: a twentieth of the run.", least=1
    )
    latest_share: float = share(0.5, "The share of training games against the latest policy.")
    random_share: float = share(
        0.0, "The share against a random player. The rest are against the pool."
    )
    opponent: str | None = setting(
        None,
        "Evaluate against this: 'random', 'module:function', a run directory, an export's folder "
        "or an .onnx file.",
    )
    detect_constant_sum: bool = setting(
        True,
        "With no opponent, evaluate a constant-sum game, or opposed policies, against a random "
        "player.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.latest_share + self.random_share > 1 + 1e-9:
            raise SettingsError(
                f"SelfPlay.latest_share ({self.latest_share:g}) and SelfPlay.random_share "
                f"({self.random_share:g}) must sum to at most 1."
            )

    @property
    def is_competitive(self) -> bool:
        """Whether policies are scored by their games against opponents."""
        return self.enabled or self.opponent is not None


@dataclasses.dataclass(frozen=True)
class Tracking(Section):
    """Where metrics go besides the CSV files."""

    tensorboard: bool = setting(True, "Write TensorBoard events.")
    mlflow_uri: str | None = setting(None, "An MLflow tracking server to report to.")
    mlflow_experiment: str = setting("rollcast", "The MLflow experiment's name.")
    mlflow_tags: dict[str, str] = setting({}, "Tags of the MLflow run.")
    wandb_project: str | None = setting(None, "A Weights & Biases project to report to.")
    wandb_entity: str | None = setting(None, "Its team or user. None: your default one.")
    wandb_group: str | None = setting(None, "The group that the W&B run is shown in.")
    wandb_tags: tuple[str, ...] = setting((), "Tags of the W&B run.")
    wandb_offline: bool = setting(False, "Only write the W&B run to disk, for `wandb sync`.")


@dataclasses.dataclass(frozen=True)
class Hooks(Section):
    """Your own code, which `train` runs in its own process, and otherwise the learner."""

    callbacks: tuple[Reference, ...] = setting((), "Callback classes, or functions of an event.")
    prune_fn: Reference | None = setting(None, "Given the config; if true, nothing is trained.")
    fitness_fn: Reference | None = setting(None, "Given the result; returns the fitness.")


@dataclasses.dataclass(frozen=True)
class Pretrain(Section):
    """How `rollcast pretrain` clones demonstrations. Training ignores these."""

    n_epochs: int | None = setting(
        None,
        "Passes over the demonstrations. None: enough for 10,000 minibatches, from 10 to 1,000.",
        least=1,
        most=100_000,
    )
    batch_size: int = setting(256, "Steps in one minibatch.", least=1, most=10**6)
    learning_rate: float | None = setting(
        None,
        "Adam's first step size, which falls to 0 along a cosine. None: 0.003, or 0.0005 for "
        "images.",
        above=0,
        most=10,
    )
    held_out: float = setting(
        0.1, "The share of episodes that is scored and not trained on.", least=0, most=0.9
    )
    label_smoothing: float = setting(
        0.02, "The probability spread evenly over legal choices, to explore.", least=0, most=0.9
    )
    min_std: float = setting(
        0.2, "The least standard deviation, for actions from -1 to 1.", least=0.001, most=2
    )
    sequence_length: int = setting(
        64, "Steps that a gradient goes back through a policy's memory.", least=1, most=10_000
    )
    freeze_normalization: bool = setting(
        True, "Runs that start from the clone keep the demonstrations' observation statistics."
    )
