"""Stand-ins for Langfuse and LangSmith on loopback, with made-up traces. They are as strict as the services' docs."""

import base64
import json
import threading
import uuid
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KEY, BODY = "key-that-must-not-be-stored", "body-that-must-not-leak"
PROJECT = "6f1c1f0e-3b1a-4c55-9d0e-0a1b2c3d4e5f"
NOW = datetime.now(UTC)


def uid(*parts):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, repr(parts)))


def messages(number):
    return [{"role": "system", "content": "Say billing or delivery."}, {"role": "user", "content": f"Ticket {number}."}]


class StandIn:
    """`fault(number, fields)` may give a reply, as (status, body, headers), in place of the right one."""

    def __init__(self):
        self.records, self.requests, self.sent_whole = [], [], []
        self.fault = lambda _number, _fields: None
        self.page = 40  # fewer than were asked for
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url, size = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
                fields = json.loads(self.rfile.read(size)) if size else dict(parse_qsl(url.query))
                stand_in.requests.append(fields)
                status, body, headers = stand_in.reply(url.path, fields, self.headers)
                content = body.encode() if isinstance(body, str) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {
                    "Content-Type": "application/json",
                    "Content-Length": len(content),
                    **headers,
                }.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_GET

            def log_message(self, *_arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_arguments: None  # a killed client
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_error):
        self._server.shutdown()
        self._server.server_close()

    def reply(self, path, fields, headers):
        if not self.admits(headers):
            return 401, {"message": BODY}, {}
        if fault := self.fault(len(self.requests), fields):
            return fault
        try:
            body = self.answer(path, fields)
        except (AssertionError, KeyError):
            return 400, {"message": BODY}, {}
        return (404, {"message": BODY}, {}) if body is None else (200, body, {})

    def paged(self, records, time_key, cursor, size):
        """Newest first, by a cursor that names the last record. An empty page comes before each later one."""
        ordered = sorted(records, key=lambda record: (record[time_key], record["id"]), reverse=True)
        if cursor:
            pause, *last = json.loads(base64.b64decode(cursor))
            if pause:
                return [], _cursor(False, *last)
            ordered = [record for record in ordered if [record[time_key], record["id"]] < last]
        page = ordered[: min(size, self.page)]
        return page, _cursor(True, page[-1][time_key], page[-1]["id"]) if len(page) < len(ordered) else None

    def add_trace(self, number, age=timedelta(days=2), session=None):
        """A root, which alone names the session, and one model call."""
        self.add_root(number, NOW - age, session)
        self.add_call(number, NOW - age + timedelta(seconds=1))


def _cursor(*parts):
    return base64.b64encode(json.dumps(parts).encode()).decode()


def _within(records, key, start, end):
    start, end = datetime.fromisoformat(start), datetime.fromisoformat(end)
    return [record for record in records if start <= datetime.fromisoformat(record[key]) < end]


class Langfuse(StandIn):
    name = "langfuse"
    _GROUPS = {
        "core": ("id", "traceId", "startTime", "endTime", "projectId", "parentObservationId", "type"),
        "basic": ("name", "level", "sessionId", "bookmarked"),
        "time": ("updatedAt",),
        "io": ("input", "output"),
        "metadata": ("metadata",),
        "model": ("model",),
        "usage": ("usageDetails", "totalCost"),
        "prompt": ("promptName",),
    }

    def __init__(self):
        super().__init__()
        self.scores = []
        self.environment = {"LANGFUSE_BASE_URL": self.url, "LANGFUSE_PUBLIC_KEY": "pk", "LANGFUSE_SECRET_KEY": KEY}

    def admits(self, headers):
        return headers.get("Authorization") == "Basic " + base64.b64encode(f"pk:{KEY}".encode()).decode()

    def _add(self, number, name, start, **fields):
        times = {"startTime": start.isoformat(), "endTime": (start + timedelta(seconds=1)).isoformat()}
        ids = {"id": uid(number, name), "traceId": uid(number, "root"), "projectId": PROJECT}
        self.records.append({**ids, **times, "name": name, "level": "DEFAULT", "bookmarked": False, **fields})

    def add_root(self, number, start, session=None):
        self._add(number, "root", start, type="AGENT", sessionId=session)

    def add_call(self, number, start, name="router"):
        content = {"input": json.dumps(messages(number)), "output": "billing", "model": "gpt-4o"}
        usage = {"input": 20, "input_cached_tokens": 10, "output": 2}
        self._add(
            number,
            name,
            start,
            type="GENERATION",
            parentObservationId=uid(number, "root"),
            usageDetails=usage,
            **content,
        )

    def add_score(self, number, value):
        times = dict.fromkeys(("timestamp", "createdAt", "updatedAt"), NOW.isoformat())
        about = {"projectId": PROJECT, "source": "API", "environment": "default", "dataType": "NUMERIC", **times}
        subject = {"kind": "trace", "id": uid(number, "root")}
        self.scores.append({"id": uid(number, "score"), "name": "solved", "value": value, "subject": subject, **about})

    def answer(self, path, fields):
        size, groups = int(fields.get("limit", 50)), fields.get("fields", "core,basic").split(",")
        if path == "/api/public/projects":
            return {"data": [{"id": PROJECT, "name": "shop", "metadata": {}, "organization": {"id": "o", "name": "o"}}]}
        if path == "/api/public/v3/scores":
            assert size <= 100
            found = _within(self.scores, "timestamp", fields["fromTimestamp"], fields["toTimestamp"])
            page, cursor = self.paged(found, "timestamp", fields.get("cursor"), size)
            page = [{key: score[key] for key in score if key != "subject" or key in groups} for score in page]
            return {"data": page, "meta": {"limit": size, **({"cursor": cursor} if cursor else {})}}
        if path != "/api/public/v2/observations":
            return None
        assert size <= 1000 and "parseIoAsJson" not in fields
        found = _within(self.records, "startTime", fields["fromStartTime"], fields["toStartTime"])
        for condition in json.loads(fields.get("filter", "[]")):
            assert (condition["type"], condition["operator"]) == ("stringOptions", "any of")
            found = [record for record in found if record[condition["column"]] in condition["value"]]
        page, cursor = self.paged(found, "startTime", fields.get("cursor"), size)
        self.sent_whole += [record["traceId"] for record in page if "io" in groups]
        keys = [key for group in ("core", *groups) for key in self._GROUPS[group]]
        return {
            "data": [{key: one.get(key) for key in keys} for one in page],
            "meta": {"cursor": cursor} if cursor else {},
        }


class LangSmith(StandIn):
    name = "langsmith"

    def __init__(self):
        super().__init__()
        self.environment = {"LANGSMITH_ENDPOINT": f"{self.url}/api/v1", "LANGSMITH_API_KEY": KEY}

    def admits(self, headers):
        return headers.get("X-API-Key") == KEY

    def _add(self, number, name, start, **fields):
        times = {"start_time": start.isoformat(), "end_time": (start + timedelta(seconds=1)).isoformat()}
        self.records.append({"id": uid(number, name), "trace_id": uid(number, "root"), "name": name, **times, **fields})

    def add_root(self, number, start, session=None):
        self._add(number, "root", start, run_type="CHAIN", parent_run_ids=[], thread_id=session)

    def add_call(self, number, start, name="router"):
        content = {"inputs": {"messages": messages(number)}, "outputs": {"output": "billing"}}
        usage = {"prompt_tokens": 30, "completion_tokens": 2, "prompt_token_details": {"raw": {"cache_read": 10}}}
        about = {"run_type": "LLM", "parent_run_ids": [uid(number, "root")], "metadata": {"ls_model_name": "gpt-4o"}}
        self._add(number, name, start, **about, **content, **usage)

    def add_score(self, number, value):
        root = next(run for run in self.records if run["id"] == uid(number, "root"))
        root["feedback_stats"] = {"solved": {"n": 1, "avg": value, "values": {}}}

    def answer(self, path, fields):
        project = {"id": PROJECT, "name": "shop", "tenant_id": PROJECT, "reference_dataset_id": None}
        if path == "/api/v1/info":
            return {"version": "0.16.0"}
        if path == "/api/v1/sessions":
            return [project] if fields["name"] == "shop" else []
        if path == f"/api/v1/sessions/{PROJECT}":
            return project
        if path != "/api/v2/runs/query":
            return None
        start = fields.get("min_start_time", (NOW - timedelta(days=1)).isoformat())
        end, size = fields.get("max_start_time", NOW.isoformat()), fields.get("page_size", 100)
        assert fields["project_ids"] == [PROJECT] and 1 <= size <= 1000
        assert datetime.fromisoformat(end) - datetime.fromisoformat(start) <= timedelta(days=401)
        found = [
            run for run in _within(self.records, "start_time", start, end) if run["id"] in fields.get("ids", run["id"])
        ]
        page, cursor = self.paged(found, "start_time", fields.get("cursor"), size)
        keys = ["id", *map(str.lower, fields.get("selects", ()))]
        self.sent_whole += [run["trace_id"] for run in page if "inputs" in keys]
        return {"items": [{key: run.get(key) for key in keys} for run in page], "next_cursor": cursor}
