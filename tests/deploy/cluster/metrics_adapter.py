"""Stands in for Prometheus and its adapter, with the rule that the Kubernetes guide gives."""

import contextlib
import datetime
import json
import ssl
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from distributed.transport.tls import CERTIFICATE, KEY, make_certificates
from tests.deploy.cluster.kubectl import kubectl, running_pods, scrape

_GROUP, _VERSION = "external.metrics.k8s.io", "v1beta1"
_API = f"{_GROUP}/{_VERSION}"
_METRIC = "rollcast_useful_collectors"
_REGISTRATION = """
apiVersion: v1
kind: Service
metadata: {{name: metrics-adapter, namespace: kube-system}}
spec: {{type: ExternalName, externalName: localhost}}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {{name: {version}.{group}}}
spec:
  group: {group}
  version: {version}
  service: {{name: metrics-adapter, namespace: kube-system, port: {port}}}
  insecureSkipTLSVerify: true
  groupPriorityMinimum: 100
  versionPriority: 100
"""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), None
        if url.path == f"/apis/{_API}":
            kind = "ExternalMetricValueList"
            resource = {"name": _METRIC, "namespaced": True, "kind": kind, "verbs": ["get"]}
            body = {"kind": "APIResourceList", "groupVersion": _API, "resources": [resource]}
        elif url.path == f"/apis/{_API}/namespaces/default/{_METRIC}":
            (selector,) = parse_qs(url.query)["labelSelector"]
            items = _largest(selector.replace("app_kubernetes_io_", "app.kubernetes.io/"))
            body = {"kind": "ExternalMetricValueList", "apiVersion": _API, "items": items}
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def _largest(selector):
    """With no series there is no value, so the autoscaler keeps its size as it really would."""
    scraped = [scrape(pod) for pod in running_pods(selector)]
    values = [metrics[_METRIC] for metrics in scraped if _METRIC in metrics]
    now = f"{datetime.datetime.now(datetime.UTC):%Y-%m-%dT%H:%M:%SZ}"
    if not values:
        return []
    return [{"metricName": _METRIC, "timestamp": now, "value": str(int(max(values)))}]


@contextlib.contextmanager
def metrics_adapter():
    """This process shares the API server's network, so loopback reaches it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryDirectory() as folder:
        make_certificates(Path(folder), days=1)
        context.load_cert_chain(Path(folder, CERTIFICATE), Path(folder, KEY))
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        objects = _REGISTRATION.format(group=_GROUP, version=_VERSION, port=server.server_port)
        kubectl("apply", "--filename=-", stdin=objects)
        try:
            service = f"apiservice/{_VERSION}.{_GROUP}"
            kubectl("wait", service, "--for=condition=Available", "--timeout=120s")
            yield
        finally:
            kubectl("delete", "--filename=-", stdin=objects)
            server.shutdown()
