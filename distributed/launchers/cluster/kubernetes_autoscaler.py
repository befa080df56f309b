"""The HorizontalPodAutoscaler that keeps as many collectors as the learner can use."""

from distributed.config.errors import SettingsError
from distributed.config.settings.config import Config
from distributed.launchers.cluster.kubernetes_options import KubernetesOptions
from distributed.launchers.cluster.kubernetes_yaml import Manifest
from distributed.reporting.prometheus import USEFUL_COLLECTORS

_RUN_LABEL = "app_kubernetes_io_instance"  # The pods' label, as Prometheus spells it.
_LONGEST_RISE_WINDOW_S = 60  # Two of the windows over which the learner makes its estimate.


def check_autoscaler(options: KubernetesOptions, config: Config) -> None:
    if options.max_collectors and config.run.deterministic:
        raise SettingsError(
            "A deterministic run must keep its number of collectors. Leave out --max_collectors "
            "or --deterministic."
        )


def autoscaler_spec(options: KubernetesOptions, run_id: str, deployment: str) -> Manifest:
    """It rises to the lowest value of one window, and falls to the highest of another."""
    metric = {"name": USEFUL_COLLECTORS, "selector": {"matchLabels": {_RUN_LABEL: run_id}}}
    one_pod_each = {"type": "AverageValue", "averageValue": "1"}
    window_s = options.autoscale_window
    return {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment},
        "minReplicas": options.min_collectors or 1,
        "maxReplicas": options.max_collectors,
        "metrics": [{"type": "External", "external": {"metric": metric, "target": one_pod_each}}],
        "behavior": {
            "scaleUp": {"stabilizationWindowSeconds": min(window_s, _LONGEST_RISE_WINDOW_S)},
            "scaleDown": {"stabilizationWindowSeconds": window_s},
        },
    }


def autoscaler_notes(options: KubernetesOptions, config: Config) -> list[str]:
    if not (most := options.max_collectors):
        return []
    notes = [f"The autoscaler needs {USEFUL_COLLECTORS} as an external metric."]
    if not options.monitoring_namespace:
        notes.append("The network policy keeps Prometheus out. Give --monitoring_namespace.")
    if n_steps := config.algorithm.n_steps_for(most, config):
        notes.append(
            f"The autoscaler will stay below --max_collectors={most}. That many collectors have "
            f"work only with --n_steps={n_steps} and unrolls of the same length."
        )
    return notes
