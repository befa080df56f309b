"""Looks at the cluster of `scripts/single_node_kubernetes`, and at the metrics of its pods."""

import json
import subprocess
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def kubectl(*arguments, stdin=None):
    done = subprocess.run(
        ["kubectl", *arguments], input=stdin, capture_output=True, text=True, timeout=300
    )
    assert not done.returncode, f"kubectl {' '.join(arguments)}: {done.stderr}"
    return done.stdout


def get(*arguments):
    return json.loads(kubectl("get", *arguments, "--output=json"))


def running_pods(selector):
    pods = get("pods", f"--selector={selector}", "--field-selector=status.phase=Running")["items"]
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def read_metrics(url):
    """Returns the samples that have no labels, or nothing if there is no answer."""
    try:
        with _DIRECT.open(url, timeout=5) as answer:
            families = text_string_to_metric_families(answer.read().decode())
    except OSError:
        return {}
    return {s.name: s.value for family in families for s in family.samples if not s.labels}


def scrape(pod):
    """Reads the pod's metrics, if its annotations ask Prometheus to."""
    annotations = pod["metadata"].get("annotations", {})
    if annotations.get("prometheus.io/scrape") != "true":
        return {}
    port = annotations["prometheus.io/port"]
    return read_metrics(f"http://{pod['status']['podIP']}:{port}/metrics")
