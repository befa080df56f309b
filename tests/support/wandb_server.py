"""As much of a W&B server as one run needs, on loopback. It is also the proxy to everywhere."""

import contextlib
import gzip
import http.server
import json
import threading


class Server(http.server.ThreadingHTTPServer):
    """`elsewhere` lists the requests that were meant for any other host."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.history, self.summary, self.ids, self.elsewhere, self.paths = [], {}, set(), [], []
        self.is_down = False

    def answer(self, path, body):
        if path.endswith("/file_stream"):
            files = body.get("files", {})
            self.history += map(json.loads, files.get("wandb-history.jsonl", {}).get("content", []))
            for text in files.get("wandb-summary.json", {}).get("content", []):
                self.summary = json.loads(text)
            return {}
        query, project = body.get("query", ""), {"name": "p", "entity": {"name": "me"}}
        if "upsertBucket" in query:
            self.ids |= {body["variables"].get("name")} - {None}
            bucket = {"id": "1", "name": "key123", "displayName": "my run", "project": project}
            return {"data": {"upsertBucket": {"bucket": bucket}}}
        if "createRunFiles" in query:
            names = body["variables"]["files"]
            files = [{"name": name, "uploadUrl": f"{self.url}/upload/{name}"} for name in names]
            return {"data": {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}}
        if "RunResumeStatus" in query:
            return {"data": {"model": project | {"bucket": self._stored() if self.ids else None}}}
        return {"data": {"viewer": {"id": "1", "entity": "me"}, "serverInfo": {"features": []}}}

    def _stored(self):
        return {
            "id": "1",
            "name": "key123",
            "summaryMetrics": json.dumps(self.summary),
            "historyLineCount": len(self.history),
            "historyTail": json.dumps([json.dumps(row) for row in self.history[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "config": "{}",
            "wandbConfig": '{"t": 1}',
        }


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.paths.append(self.path)
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.path.startswith("/"):
            self.do_CONNECT()
            return
        if self.server.is_down:
            self.send_error(503)
            return
        if self.headers.get("Content-Encoding") == "gzip":
            content = gzip.decompress(content)
        body = {} if self.command == "PUT" else json.loads(content)
        reply = json.dumps(self.server.answer(self.path, body)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def do_CONNECT(self):
        self.server.elsewhere.append(self.path)
        self.send_error(403)

    do_PUT, do_GET = do_POST, do_CONNECT

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def wandb_server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
