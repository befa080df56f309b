"""What to suggest for an unknown name, such as one of Stable-Baselines3 or of TF-Agents."""

import re
from typing import Any

from distributed.config.errors import option

# Each key holds the names that get that advice. {algorithm} is the algorithm's section.
_ADVICE = {
    "algo": "use --algorithm (Run.algorithm)",
    "env_id": "use --env (Env.id)",
    "n_timesteps": "use --total_timesteps (Run.total_timesteps)",
    "n_envs num_envs": "use --n_envs, or Collection.collectors and Collection.envs_per_collector",
    "lr": "use --learning_rate ({algorithm}.learning_rate)",
    "n_eval_episodes": "use --eval_episodes (Evaluation.episodes)",
    "eval_freq": "use --eval_freq (Evaluation.freq)",
    "eval_env eval_env_kwargs": "use Evaluation.env_id and Evaluation.env_kwargs",
    "reward_threshold": "use Evaluation.stop_at_return",
    "max_no_improvement_evals": "use Evaluation.patience",
    "log_interval": "use Run.log_freq, which counts steps",
    "log_folder log_dir log_path save_path tensorboard_log": (
        "use --root_dir, which gets the checkpoints and TensorBoard's events"
    ),
    "tb_log_name": "use --run_id",
    "trained_agent reset_num_timesteps": "use --resume, or --init_from for the weights alone",
    "device": "use --use_gpu; without it the CPU trains",
    "num_threads": "use Run.learner_threads",
    "hyperparams": "use --gin_bindings",
    "conf_file": "use --gin_files",
    "track wandb_project_name": "use --wandb_project (Tracking.wandb_project)",
    "verbose progress progress_bar": "leave it out: progress is shown by default",
    "callback": "use Hooks.callbacks, or in Python the argument callbacks",
    "policy": "leave it out: the network follows from the observation space",
    "vec_env vec_env_cls": "use --collectors, and Env.workers within each",
    "env_wrapper wrapper_class vec_env_wrapper": "use Gymnasium wrappers in Env.wrappers",
    "frame_stack n_stack": (
        "use Env.wrappers = [('gymnasium.wrappers:FrameStackObservation', {{'stack_size': 4}})]"
    ),
    "info_keywords monitor_kwargs": "use Env.info_metrics",
    "normalize normalize_kwargs": (
        "use {algorithm}.normalize_observations, and with PPO also PPO.normalize_rewards"
    ),
    "norm_obs": "use {algorithm}.normalize_observations",
    "norm_reward": "use PPO.normalize_rewards",
    "use_sde sde_sample_freq use_sde_at_warmup action_noise noise_type noise_std": (
        "use Collection.noise_correlation, which makes exploration smooth over steps"
    ),
    "train_freq": "use SAC.updates_per_step or DQN.updates_per_step: gradient_steps / train_freq",
    "save_replay_buffer": "use SAC.save_replay or DQN.save_replay",
    "optimize_memory_usage": "leave it out: the replay stores a stacked frame once",
    "features_extractor_class": "use Policy.encoder, a Keras layer",
    "features_extractor_kwargs": "use Policy.features_dim, or the arguments of a Policy.encoder",
    "optimizer_class optimizer_kwargs": "use {algorithm}.optimizer and {algorithm}.weight_decay",
    "lstm_hidden_size n_lstm_layers enable_critic_lstm shared_lstm": (
        "use Policy.memory = 'lstm' and Policy.memory_size"
    ),
    "n_quantiles": "use DQN.n_quantiles",
}
_BY_NAME = {name: advice for names, advice in _ADVICE.items() for name in names.split()}
# Names that are settings of another algorithm here.
_OF_SAC = {
    "ent_coef": "leave it out for 'auto', or use SAC.temperature and SAC.learn_temperature = False",
    "target_update_interval": "leave it out: SAC's targets follow every gradient step, by SAC.tau",
}
_BY_VALUE = {
    ("algorithm", "ppo_lstm"): "use 'ppo' with Policy.memory = 'lstm'",
    ("algorithm", "recurrentppo"): "use 'ppo' with Policy.memory = 'lstm'",
    ("algorithm", "maskableppo"): "use 'ppo', which finds action masks by itself",
    ("algorithm", "qrdqn"): "use 'dqn' with DQN.n_quantiles",
    ("algorithm", "td3"): "use 'tf_agents' with TF-Agents' Td3Agent, or 'sac'",
    ("algorithm", "ddpg"): "use 'tf_agents' with TF-Agents' DdpgAgent, or 'sac'",
    ("target_entropy", "auto"): "write None",
    ("gradient_steps", "-1"): "use SAC.updates_per_step = 1 or DQN.updates_per_step = 1",
}
_LINEAR = re.compile(r"lin_(\d*\.?\d+(?:e[-+]?\d+)?)", re.IGNORECASE)
STOCK_AGENT = r"(PPO|PPOClip|PPOKLPenalty|Sac)Agent"
# What the arguments of TF-Agents' agents are called here, where the name differs.
_OUR_NAMES = {
    "entropy_regularization": "ent_coef",
    "importance_ratio_clipping": "clip_range",
    "lambda_value": "gae_lambda",
    "discount_factor": "gamma",
    "num_epochs": "n_epochs",
    "value_pred_loss_coef": "vf_coef",
    "gradient_clipping": "max_grad_norm",
    "value_clipping": "clip_range_vf",
    "optimizer": "learning_rate",
    "actor_optimizer": "learning_rate",
    "critic_optimizer": "critic_learning_rate",
    "alpha_optimizer": "temperature_learning_rate",
    "target_update_tau": "tau",
    "initial_log_alpha": "temperature",
    "fc_layer_params": "net_arch",
    "joint_fc_layer_params": "net_arch",
}


def advice_for_name(name: str, algorithm: str = "PPO") -> str:
    """Returns a sentence, with a leading space, or nothing. `algorithm` is a section's name."""
    name = name.replace("-", "_")
    advice = (_OF_SAC.get(name) if algorithm == "SAC" else None) or _BY_NAME.get(name, "")
    advice = advice.format(algorithm=algorithm).replace("--", option(""))
    return _sentence(name, advice) if advice else ""


def advice_for_value(setting: str, value: Any) -> str:
    """Returns advice on a value that `setting`, such as "PPO.clip_range", has refused."""
    field = setting.rpartition(".")[2]
    text = str(value)
    if (linear := _LINEAR.fullmatch(text)) and field in ("learning_rate", "clip_range", "ent_coef"):
        return _sentence(text, f"write {linear[1]}, and bind {setting}_schedule = 'linear'")
    advice = _BY_VALUE.get((field, text.lower()))
    return _sentence(text, advice) if advice else ""


def _sentence(theirs: str, advice: str) -> str:
    return f" For Stable-Baselines3's {theirs}, {advice}."


def our_name_for(binding: str, settings: list[str]) -> str:
    """Returns a sentence, with a leading space, if one of `settings` does that binding's job."""
    selector, _, field = binding.rpartition(".")
    if not re.search(rf"\b({STOCK_AGENT}|\w*Network)$", selector):
        return ""
    ours = [name for name in settings if name.endswith(f".{_OUR_NAMES.get(field, field)}")]
    return f" Rollcast's setting for that is {ours[0]}." if ours else ""
