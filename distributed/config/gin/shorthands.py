"""Flags and keywords that each stand for one gin binding."""

import ast
import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from distributed.config.errors import SettingsError, did_you_mean, option
from distributed.config.gin.parser import Binding
from distributed.config.settings.config import SHARED_SECTIONS
from distributed.config.settings.registry import built_in_settings
from distributed.config.settings.shared import Policy
from distributed.config.settings.suggestions import advice_for_name, advice_for_value
from distributed.config.values import check_nesting

ALGORITHM_SECTION = "<algorithm>"


class Shorthand(NamedTuple):
    section: str
    field: str
    kind: Literal["text", "number", "dict", "switch"]
    doc: str


SHORTHANDS = {
    "algorithm": Shorthand(
        "Run", "algorithm", "text", "ppo, sac, dqn, tf_agents, or module:Builder."
    ),
    "env": Shorthand("Env", "id", "text", "A Gymnasium id, module:Id-v0 or module:callable."),
    "env_kwargs": Shorthand("Env", "kwargs", "dict", "A JSON object for the environment."),
    "env_python": Shorthand("Env", "python", "text", "Run the environment under this Python."),
    "env_executable": Shorthand("Env", "executable", "text", "A simulator build to run."),
    "env_args": Shorthand("Env", "args", "text", "The build's arguments, shell-quoted."),
    "max_episode_steps": Shorthand("Env", "max_episode_steps", "number", "An episode's limit."),
    "envs_per_collector": Shorthand(
        "Collection", "envs_per_collector", "number", "Environments in each collector."
    ),
    "total_timesteps": Shorthand("Run", "total_timesteps", "number", "Steps in the whole run."),
    "n_steps": Shorthand(
        ALGORITHM_SECTION, "n_steps", "number", "Steps in one PPO update, over all environments."
    ),
    "batch_size": Shorthand(ALGORITHM_SECTION, "batch_size", "number", "The minibatch."),
    "n_epochs": Shorthand(ALGORITHM_SECTION, "n_epochs", "number", "Passes in one PPO update."),
    "learning_rate": Shorthand(ALGORITHM_SECTION, "learning_rate", "number", "The step size."),
    "gamma": Shorthand(ALGORITHM_SECTION, "gamma", "number", "The discount."),
    "policy_kwargs": Shorthand("Policy", "", "dict", "A JSON object of Policy settings."),
    "save_freq": Shorthand("Run", "save_freq", "number", "Steps between checkpoints."),
    "eval_freq": Shorthand(
        "Evaluation", "freq", "number", "Steps between scores; 0 scores only the end."
    ),
    "eval_episodes": Shorthand("Evaluation", "episodes", "number", "Episodes in one score."),
    "seed": Shorthand("Run", "seed", "number", "Seeds the weights and the environments."),
    "deterministic": Shorthand("Run", "deterministic", "switch", "Repeat bit for bit (PPO)."),
    "self_play": Shorthand("SelfPlay", "enabled", "switch", "Train against the policy's own past."),
    "opponent": Shorthand(
        "SelfPlay", "opponent", "text", "Score by games against this: random, a function or a run."
    ),
    "mlflow_uri": Shorthand("Tracking", "mlflow_uri", "text", "An MLflow server to report to."),
    "wandb_project": Shorthand(
        "Tracking", "wandb_project", "text", "A Weights & Biases project to report to."
    ),
}


class Merge(dict[str, Any]):
    """A dict that is merged by key over the value bound so far."""


def shorthand_bindings(given: Mapping[str, Any]) -> Iterator[Binding]:
    """Yields the bindings for values that are typed, or still text from the command line."""
    for name, value in given.items():
        if name not in SHORTHANDS:
            hint = suggestion_for(name, [*SHORTHANDS, "gin_bindings"], given.get("algorithm"))
            raise SettingsError(f"There is no argument {name}.{hint}")
        if value is None:
            continue
        section, field, kind, _ = SHORTHANDS[name]
        flag = option(name)
        if name == "policy_kwargs":
            running = built_in_settings().get(str(given.get("algorithm")))
            algorithm = running.__name__ if running else "PPO"
            yield from _policy_bindings(dict_of(value, flag), flag, algorithm)
        elif kind == "dict":
            yield Binding(section, field, Merge(dict_of(value, flag)), flag)
        else:
            # With advice for it, the setting refuses it, under the running algorithm's name.
            is_number = kind == "number" and not advice_for_value(field, value)
            yield Binding(section, field, number(value, flag) if is_number else value, flag)


def number(value: Any, flag: str) -> Any:
    """Reads a number as people type one: 5000000, 5_000_000 or 5e6."""
    if not isinstance(value, str):
        return value
    for kind in (int, float):
        try:
            return kind(value)
        except ValueError:
            continue
    raise SettingsError(f"{flag} must be a number, such as 0.5, 5e6 or 5_000_000, not {value!r}.")


def _policy_bindings(values: Mapping[str, Any], flag: str, algorithm: str) -> Iterator[Binding]:
    known = Policy.__dataclass_fields__
    for key, value in values.items():
        if key not in known:
            hint = advice_for_name(str(key), algorithm) or did_you_mean(str(key), known)
            hint = hint or f" The keys are: {', '.join(known)}."
            raise SettingsError(f"{flag} has the unknown key {key!r}.{hint}")
        if key == "activation_fn" and value is not None and ":" not in str(value):
            # Stable-Baselines3 users write nn.ReLU or "LeakyReLU".
            name = str(getattr(value, "__name__", value)).rpartition(".")[2].lower()
            value = name.replace("leakyrelu", "leaky_relu")
        if key == "net_arch" and isinstance(value, list) and [type(v) for v in value] == [dict]:
            value = value[0]
        yield Binding("Policy", key, value, flag)


def dict_of(value: Any, flag: str) -> Mapping[str, Any]:
    parsed = value
    if isinstance(value, str):
        try:
            parsed = json.loads(value.strip() or "{}")
        except (ValueError, RecursionError) as error:
            parsed = _python_literal(value.strip(), flag, error)
    try:
        check_nesting(parsed)
    except SettingsError as error:
        raise SettingsError(f"{flag}: {error}") from None
    if not isinstance(parsed, Mapping):
        raise SettingsError(f"""{flag} must be an object, such as '{{"key": 1}}', not {value!r}.""")
    return parsed


def _python_literal(text: str, flag: str, json_error: Exception) -> Any:
    try:
        return ast.literal_eval(_Spellings().visit(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise SettingsError(
            f"{flag} is neither JSON nor a Python dict ({json_error}). "
            f"""Quote it like this: {flag}='{{"key": 1}}'. It was:\n{text:.2000}"""
        ) from None


class _Spellings(ast.NodeTransformer):
    """Rewrites JSON's words, and Stable-Baselines3's `dict(a=1)` and `nn.ReLU`, as literals."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node.func) != "dict" or node.args:
            return node
        keys: list[ast.expr | None] = [ast.Constant(keyword.arg) for keyword in node.keywords]
        return ast.Dict(keys, [self.visit(keyword.value) for keyword in node.keywords])

    def visit_Name(self, node: ast.Name) -> ast.AST:
        json_words = {"true": True, "false": False, "null": None}
        return ast.Constant(json_words[node.id]) if node.id in json_words else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        is_layer = re.fullmatch(r"(\w+\.)?nn\.\w+", ast.unparse(node))
        return ast.Constant(node.attr) if is_layer else node


def suggestion_for(name: str, known: Collection[str], algorithm: object, prefix: str = "") -> str:
    """Returns a sentence, with a leading space, or nothing if nothing is near.

    Args:
        name: What was given.
        known: The names that would have been taken.
        algorithm: The run's, if it was given along with `name`.
        prefix: What stands before a name, such as "--".
    """
    name = name.replace("-", "_")
    algorithms = built_in_settings()
    if name not in known and "gin_bindings" in known:
        running = algorithms.get(str(algorithm), algorithms["ppo"])
        if advice := advice_for_name(name, running.__name__):
            return advice
        for section in (running, *SHARED_SECTIONS.values(), *algorithms.values()):
            setting = f"{section.__name__}.{name.removeprefix(f'{section.__name__}.')}"
            if setting.partition(".")[2] in section.field_names():
                return f' It is a gin setting: give {option("gin_bindings")}="{setting} = ...".'
    return did_you_mean(name, known, prefix)
