"""Records what the user's own configurables were called with, and which bindings nothing used."""

import re

from distributed.config import formats
from distributed.config.credentials import hide_credentials
from distributed.config.gin.gin_secrets import statements_without_secrets
from distributed.config.gin.gin_state import Operative, unused_bindings
from distributed.config.settings.config import GIN_VERSION_LINE, Config
from distributed.storage.atomic_files import write_atomically
from distributed.storage.directory import RunDirectory

_HEADING = "# The parameters that this run's own gin configurables were called with."
_AGENTS = r"(PPO|PPOClip|PPOKLPenalty|Sac)Agent"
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


def our_name_for(binding: str, settings: list[str]) -> str:
    """Returns a sentence, with a leading space, if one of `settings` does that binding's job."""
    selector, _, field = binding.rpartition(".")
    if not re.search(rf"\b({_AGENTS}|\w*Network)$", selector):
        return ""
    ours = [name for name in settings if name.endswith(f".{_OUR_NAMES.get(field, field)}")]
    return f" Rollcast's setting for that is {ours[0]}." if ours else ""


def record_operative_config(directory: RunDirectory, config: Config, used: Operative) -> Operative:
    """Adds to what other processes and earlier starts of the run recorded, and returns it all."""
    if not config.user_gin:
        return {}
    path = directory.operative_config
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    earlier = dict(line.split(" = ", 1) for line in lines if re.match(r"[\w./]+ = ", line))
    heading = [_HEADING, f"{GIN_VERSION_LINE}{formats.OPERATIVE_CONFIG.version}"]
    imports = re.findall(r"^(?:import|from) .*", config.user_gin, re.MULTILINE)
    bindings = [f"{name} = {value}" for name, value in sorted((earlier | used).items())]
    # A value that was read from a placeholder is known only as a text.
    text = hide_credentials(statements_without_secrets("\n".join(bindings)))
    write_atomically(path, "\n".join(filter(None, [*heading, *imports, text])) + "\n")
    return earlier | used


def unused_binding_warnings(config: Config, used: Operative) -> list[str]:
    return [
        f"The binding {name} had no effect: no role called that configurable without giving "
        f"the argument itself.{our_name_for(name, list(config.bindings()))}"
        for name in unused_bindings(config.user_gin, used)
    ]


def agent_binding_warnings(config: Config) -> list[str]:
    """Known before the run: PPO and SAC make none of TF-Agents' stock agents."""
    if config.algorithm.makes_stock_agents:
        return []
    names = unused_bindings(config.user_gin, ()) if config.user_gin else []
    return [
        f"The binding {name} has no effect: Rollcast's {type(config.algorithm).__name__} is not "
        f"that agent.{our_name_for(name, list(config.bindings()))}"
        for name in names
        if re.search(rf"\b{_AGENTS}\.\w+$", name) and ":" not in config.run.algorithm
    ]
