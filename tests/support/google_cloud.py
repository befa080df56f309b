"""Stand-ins for Google Cloud: a storage server on loopback, and a `gcloud` that only records."""

import base64
import contextlib
import hashlib
import http.server
import json
import re
import sys
import threading
import urllib.parse

BUCKET = "results"
JOB = "projects/123/locations/us-central1/customJobs/456"

_GCLOUD = f"""#!{sys.executable}
import json, pathlib, sys
folder, words = pathlib.Path(__file__).parent, sys.argv[1:]
call = {{"words": words}}
for word in words:
    if word.startswith("--config="):
        call["config"] = json.loads(pathlib.Path(word.partition("=")[2]).read_text())
with (folder / "calls").open("a") as calls:
    print(json.dumps(call), file=calls)
answers = json.loads((folder / "answers").read_text())
answer = answers[words[2]].pop(0) if answers.get(words[2]) else ""
(folder / "answers").write_text(json.dumps(answers))
if isinstance(answer, str) and answer.startswith("ERROR"):
    sys.exit(answer)
print(answer if isinstance(answer, str) else json.dumps(answer))
"""


class RecordingGcloud:
    """`answer` scripts what it prints for each verb in turn. Text from "ERROR" on is a failure."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "gcloud").write_text(_GCLOUD)
        (folder / "gcloud").chmod(0o755)
        (folder / "calls").touch()
        self.answer()

    def answer(self, **answers):
        (self.folder / "answers").write_text(json.dumps({"create": [{"name": JOB}]} | answers))

    def calls(self):
        return [json.loads(line) for line in (self.folder / "calls").read_text().splitlines()]


@contextlib.contextmanager
def storage_emulator(host="127.0.0.1"):
    """Yields a server of one bucket, with its `url`, `objects`, `log` of changes and `is_full`.

    The statuses in its list `errors` answer the next requests.
    """
    with http.server.ThreadingHTTPServer((host, 0), _Storage) as server:
        server.url = f"http://{host}:{server.server_port}"
        server.objects, server.log, server.is_full, server.uploads = {}, [], False, {}
        server.errors = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Storage(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _serve(self):
        url, objects = urllib.parse.urlsplit(self.path), self.server.objects
        query = dict(urllib.parse.parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        bucket, _, rest = url.path.partition("/b/")[2].partition("/o")
        name = urllib.parse.unquote(rest[1:])
        if self.server.errors:
            status = self.server.errors.pop(0)
            self._reply(status, {"error": {"code": status, "message": "Not now."}})
        elif self.command == "DELETE" and "upload_id" in query:
            self.server.uploads.pop(name, None)
            self._reply(499, {})
        elif bucket != BUCKET or (self.command != "POST" and name and name not in objects):
            self._reply(404, {"error": {"code": 404, "message": "Not found."}})
        elif self.command == "GET" and name:
            first, last = re.findall(r"\d+", self.headers.get("Range", f"0-{sys.maxsize - 1}"))
            self._reply(200, objects[name][int(first) : int(last) + 1])
        elif self.command == "GET":
            found = [{"name": n, "size": len(content)} for n, content in objects.copy().items()]
            prefix = query.get("prefix", "")
            self._reply(200, {"items": [x for x in found if x["name"].startswith(prefix)]})
        elif self.command == "DELETE":
            del objects[name]
            self.server.log.append(("remove", name))
            self._reply(200, {})
        elif self.server.is_full:
            self._reply(403, {"error": {"code": 403, "message": "Over quota."}})
        elif "upload_id" in query:
            self._add_chunk(name, body)
        elif query["uploadType"] == "resumable":
            name = urllib.parse.quote(json.loads(body)["name"], safe="")
            self._reply(200, {}, Location=f"{self.server.url}/b/{bucket}/o/{name}?upload_id=1")
        else:
            parts = body.split(b"--" + self.headers.get_boundary().encode())[1:3]
            about, content = (part.partition(b"\n\n")[2][:-1] for part in parts)
            self._store(json.loads(about)["name"], content)

    do_GET = do_POST = do_DELETE = _serve

    def _add_chunk(self, name, chunk):
        start, _, size = map(int, re.findall(r"\d+", self.headers["Content-Range"]))
        content = self.server.uploads[name] = self.server.uploads.get(name, b"")[:start] + chunk
        if len(content) < size:
            self._reply(308, b"", Range=f"bytes=0-{len(content) - 1}")
        else:
            self._store(name, self.server.uploads.pop(name))

    def _store(self, name, content):
        self.server.objects[name] = content
        self.server.log.append(("write", name))
        checksum = base64.b64encode(hashlib.md5(content).digest()).decode()
        self._reply(200, {"name": name, "md5Hash": checksum, "size": len(content)})

    def _reply(self, status, content, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)
