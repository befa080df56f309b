"""All that the author of a model or an algorithm needs. See docs/adding-an-algorithm.md.

Importing it imports TensorFlow.
"""

from distributed.algorithms.actor import Actor, ActorStep, Decision
from distributed.algorithms.agent import Agent, WithFeedback
from distributed.algorithms.builder import Builder
from distributed.algorithms.critics import TwinCritics, ValueNetwork
from distributed.algorithms.datasets import Dataset, Delivery, Supply
from distributed.algorithms.episode_unroller import CompleteEpisode
from distributed.algorithms.heads import BoxHead, CategoricalHead, ChoiceSpec, GaussianHead, Head
from distributed.algorithms.inference.noise import Exploration, Noise
from distributed.algorithms.networks.distributions import Categoricals, Gaussian, SquashedGaussian
from distributed.algorithms.optimizer import Adam, Hyperparameter, Optimizer, make_optimizer
from distributed.algorithms.ppo.advantages import estimate_advantages
from distributed.algorithms.replay.builder import ReplayBuilder
from distributed.algorithms.replay.dataset import Transitions
from distributed.algorithms.replay.settings import ReplaySettings
from distributed.algorithms.replay.warm_up import WarmUpActor
from distributed.algorithms.rollout import Rollout
from distributed.algorithms.unroll import Shipment, Unroll
from distributed.algorithms.unroller import CollectedUnroll, Unroller
from distributed.envs.spec import EnvSpec, Field
from distributed.run.algorithm_settings import AlgorithmSettings, OnPolicySettings
from distributed.run.config import Config
from distributed.run.errors import SettingsError
from distributed.run.optimizer_settings import OptimizerSettings
from distributed.run.section import setting
from distributed.run.sizes import Task
from distributed.transport.tables import Limiter, Table

__all__ = [
    "Actor",
    "ActorStep",
    "Adam",
    "Agent",
    "AlgorithmSettings",
    "BoxHead",
    "Builder",
    "CategoricalHead",
    "Categoricals",
    "ChoiceSpec",
    "CollectedUnroll",
    "CompleteEpisode",
    "Config",
    "Dataset",
    "Decision",
    "Delivery",
    "EnvSpec",
    "Exploration",
    "Field",
    "Gaussian",
    "GaussianHead",
    "Head",
    "Hyperparameter",
    "Limiter",
    "Noise",
    "OnPolicySettings",
    "Optimizer",
    "OptimizerSettings",
    "ReplayBuilder",
    "ReplaySettings",
    "Rollout",
    "SettingsError",
    "Shipment",
    "SquashedGaussian",
    "Supply",
    "Table",
    "Task",
    "Transitions",
    "TwinCritics",
    "Unroll",
    "Unroller",
    "ValueNetwork",
    "WarmUpActor",
    "WithFeedback",
    "estimate_advantages",
    "make_optimizer",
    "setting",
]
