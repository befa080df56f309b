"""A real MLflow tracking server on loopback. It needs mlflow-skinny, flask and flask-cors."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

from distributed.reporting.trackers.mlflow_tracker import import_mlflow

_START_TIMEOUT_S = 120


class MlflowServer:
    """Owns its port from the outset, and refuses connections until `start`."""

    def __init__(self, folder: Path, listener: socket.socket):
        self.uri = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.artifacts = folder / "artifacts"
        self._folder, self._listener, self._process = folder, listener, None

    def start(self):
        self._folder.mkdir(parents=True, exist_ok=True)
        # What `mlflow server` hands to its workers.
        settings = {
            "_MLFLOW_SERVER_FILE_STORE": str(self._folder / "store"),
            "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
            "_MLFLOW_SERVER_ARTIFACT_DESTINATION": str(self.artifacts),
            "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
            "MLFLOW_DISABLE_TELEMETRY": "true",
        }
        log = self._folder / "server.log"
        with log.open("ab") as messages:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(self._listener.fileno())],
                cwd=Path(__file__).parents[2],
                env=os.environ | settings,
                pass_fds=[self._listener.fileno()],
                stdout=subprocess.PIPE,
                stderr=messages,
            )
        ready, _, _ = select.select([self._process.stdout], [], [], _START_TIMEOUT_S)
        if not ready or not self._process.stdout.readline():
            raise RuntimeError(f"The MLflow server did not start:\n{log.read_text()}")

    def stop(self):
        if self._process:
            with self._process:
                self._process.kill()

    @contextlib.contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def client(self):
        return import_mlflow().MlflowClient(self.uri)

    def runs(self, experiment="rollcast"):
        found = self.client().get_experiment_by_name(experiment)
        return self.client().search_runs([found.experiment_id]) if found else []

    def history(self, run, metric):
        points = self.client().get_metric_history(run.info.run_id, metric)
        return [(point.step, point.value) for point in points]


@contextlib.contextmanager
def mlflow_server(folder: Path, *, started: bool = True):
    """Yields an `MlflowServer` that keeps its runs and artifacts in `folder`."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        server = MlflowServer(folder, listener)
        try:
            if started:
                server.start()
            yield server
        finally:
            server.stop()


def _serve(descriptor):
    from mlflow.server import app
    from werkzeug.serving import make_server

    listener = socket.socket(fileno=descriptor)
    listener.listen()
    server = make_server(*listener.getsockname(), app, fd=descriptor)
    print("ready", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
