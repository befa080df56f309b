"""All that the author of a model or an algorithm needs. See docs/guides/adding-an-algorithm.md.

Importing it imports TensorFlow.
"""

from distributed.process.startup import prepare_imports as _prepare_imports

_prepare_imports()

from distributed.algorithms.agent import Agent, WithFeedback
from distributed.algorithms.builder import Builder
from distributed.algorithms.datasets import Dataset, Delivery, Supply
from distributed.algorithms.dqn.agent import DQNAgent
from distributed.algorithms.dqn.builder import DQNBuilder
from distributed.algorithms.dqn.settings import DQN
from distributed.algorithms.optimizer import Adam, Hyperparameter, Optimizer, make_optimizer
from distributed.algorithms.ppo.agent import PPOAgent, PPOMinibatch
from distributed.algorithms.ppo.builder import PPOBuilder
from distributed.algorithms.ppo.settings import PPO
from distributed.algorithms.replay.builder import ReplayBuilder
from distributed.algorithms.replay.settings import ReplaySettings
from distributed.algorithms.rollout import Rollout, estimate_advantages
from distributed.algorithms.sac.agent import SACAgent
from distributed.algorithms.sac.builder import SACBuilder
from distributed.algorithms.sac.settings import SAC
from distributed.collection.exploration import Exploration, Noise
from distributed.collection.inference import ActorStep
from distributed.collection.lockstep import Unroller
from distributed.config.errors import SettingsError
from distributed.config.settings.algorithm import (
    AlgorithmSettings,
    OnPolicySettings,
    OptimizerSettings,
)
from distributed.config.settings.config import Config
from distributed.config.settings.section import setting
from distributed.config.settings.sizes import Task
from distributed.envs.spec.fields import EnvSpec, Field
from distributed.experience.episodes import CollectedUnroll
from distributed.experience.messages import Shipment
from distributed.experience.replay_rows import Transitions
from distributed.experience.rewards import CompleteEpisode
from distributed.experience.unroll import ChoiceSpec, Unroll
from distributed.policy.actor import Actor, Decision, WarmUpActor
from distributed.policy.critics import TwinCritics, ValueNetwork
from distributed.policy.heads import (
    BoxHead,
    CategoricalHead,
    Categoricals,
    Gaussian,
    GaussianHead,
    Head,
    SquashedGaussian,
)
from distributed.policy.models import Output
from distributed.policy.networks.memory import Memory
from distributed.transport.tables import Limiter, Table

__all__ = [name for name in dir() if not name.startswith("_")]
