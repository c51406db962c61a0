"""jcp models, with stand-ins for nvidia-smi, vLLM and Hugging Face."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from jc_pipeline.core.errors import InputError
from jc_pipeline.harness.experiment import apply_experiment
from jc_pipeline.models.naming import model_named

COMMIT = "c0ffee" + "0" * 34
REPOSITORY = {
    "config.json": b"{}",
    "chat_template.jinja": b"<tool_call>",
    "model.safetensors": b"full weights",
    "pytorch_model.bin": b"a pickle",
    "tiny-Q4_K_M.gguf": b"four bits",
    "tiny-Q8_0-00001-of-00002.gguf": b"eight",
    "tiny-Q8_0-00002-of-00002.gguf": b"bits",
}
SERVER = """
import json, os, subprocess, sys
from http.server import BaseHTTPRequestHandler, HTTPServer

if "--break" in sys.argv:
    sys.exit("out of memory")
worker = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
with open(sys.argv[0] + ".json", "w") as seen:
    json.dump({"arguments": sys.argv[1:], "worker": worker.pid, "stats": os.environ["VLLM_NO_USAGE_STATS"]}, seen)

class Handler(BaseHTTPRequestHandler):
    statuses = [503, 503]

    def do_GET(self):
        self.send_response(self.statuses.pop() if self.statuses else 200)
        self.end_headers()

HTTPServer((sys.argv[-3], int(sys.argv[-1])), Handler).serve_forever()
"""

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stand-in programs are scripts")


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = self.path.partition("?")[0]
        if "/tree/" in path:
            files = [
                {"type": "file", "path": name, "size": len(data), "oid": name} for name, data in REPOSITORY.items()
            ]
            self.body = json.dumps(files).encode()
        elif path.startswith("/api/models/org/tiny"):
            siblings = [{"rfilename": name} for name in REPOSITORY]
            self.body = json.dumps({"id": "org/tiny", "sha": COMMIT, "siblings": siblings}).encode()
        elif path.startswith("/api/models/abhishek085/"):
            self.body = json.dumps(
                {"id": "a/b", "sha": COMMIT, "siblings": [{"rfilename": "model.safetensors"}]}
            ).encode()
        else:
            self.body = REPOSITORY.get(path.rpartition("/")[2], b"")
        self.send_response(200 if self.body else 404)
        self.send_header("Content-Length", str(len(self.body)))
        self.send_header("ETag", self.body.hex()[:40])
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def models(jcp, tmp_path):
    """`jcp models` on a machine that has only the programs which a test installs."""
    (tmp_path / "bin").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.02], daemon=True).start()
        folders = {"PATH": "bin", "JCP_HOME": "home", "HF_HOME": "hub", "HF_HUB_CACHE": "hub"}
        env = {name: str(tmp_path / folder) for name, folder in folders.items()}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_TOKEN": "", "HF_HUB_DISABLE_XET": "1"}
        yield lambda *arguments, code=0: jcp("models", *arguments, code=code, env=env)
        if list(tmp_path.glob("home/servers/*.json")):
            jcp("models", "stop", "--all", env=env)
        hub.shutdown()


def install(tmp_path, name, code):
    program = tmp_path / "bin" / name
    program.write_text(f"#!{sys.executable}\n{code}")
    program.chmod(0o700)
    return lambda: json.loads((tmp_path / "bin" / f"{name}.json").read_text())


def is_alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_with_a_gpu_vllm_is_started_waited_for_and_stopped(models, tmp_path, monkeypatch):
    install(tmp_path, "nvidia-smi", "print('GPU 0: a stand-in')")
    assert "pip install vllm" in models("serve", "org/tiny", code=1).stderr
    assert not list(tmp_path.glob("hub/models--*"))

    seen = install(tmp_path, "vllm", SERVER)
    server = json.loads(models("serve", "org/tiny", "--json", "--", "--host", "0.0.0.0").stdout)
    command, folder, *options = seen()["arguments"]
    assert command == "serve"
    assert sorted(os.listdir(folder)) == ["chat_template.jinja", "config.json", "model.safetensors"]  # noqa: PTH208
    assert options[:3] == ["--served-model-name", "tiny@c0ffee000000", "tiny"]
    assert options[-4:] == ["--host", "127.0.0.1", "--port", str(server["port"])]
    assert "--enable-auto-tool-choice --tool-call-parser hermes" in " ".join(options)
    assert seen()["stats"] == "1"

    assert server["url"] in models("serve", "tiny").stdout
    listed = {row["name"]: row for row in json.loads(models("list", "--json").stdout)}
    assert (listed["tiny"]["state"], listed["tiny"]["url"]) == ("serving", server["url"])
    assert "core/menu.py" in listed["jev-control-core"]["advice"]

    monkeypatch.setenv("JCP_HOME", str(tmp_path / "home"))
    for given in ("tiny", "org/tiny", "mine=tiny"):
        settings = model_named(given)[1]
        assert (settings.url, settings.model, settings.price_in) == (server["url"], "tiny", 0)

    models("stop", "tiny")
    with pytest.raises(InputError, match="jcp models serve tiny"):
        model_named("org/tiny")
    assert not is_alive(server["pid"])
    assert not is_alive(seen()["worker"])


def test_without_a_gpu_one_gguf_is_pulled_for_llama_cpp(models, tmp_path):
    assert "jcp models serve tiny" in models("pull", "org/tiny").stdout
    assert sorted(file.name[5:15] for file in tmp_path.glob("hub/*/snapshots/*/*")) == ["Q8_0-00001", "Q8_0-00002"]
    assert "conda-forge" in models("serve", "tiny", code=1).stderr
    assert "does not give out org/absent" in models("pull", "org/absent", code=2).stderr

    install(tmp_path, "llama-server", SERVER)
    assert "ended before tiny was ready" in models("serve", "tiny", "--", "--break", code=1).stderr
    assert "out of memory" in (tmp_path / "home/servers/tiny.log").read_text()


def test_a_catalogue_entry_that_cannot_work_says_so_before_any_download(models, tmp_path):
    error = models("pull", "jev-control-core", code=2).stderr
    assert "core/menu.py" in error
    assert "Nothing was downloaded. llama.cpp needs GGUF" in error
    assert "needs no server" in models("serve", "minilm", code=2).stderr
    assert not list(tmp_path.glob("hub/models--*"))


def test_an_experiment_is_told_of_a_models_own_prompt_and_keeps_it(study, tmp_path, capsys):
    (tmp_path / "agent.py").touch()
    arm = {"id": "a", "kind": "menu", "decider": {"name": "spark", "model": "abhishek085/spark-s1-4b-v6"}}
    (file := tmp_path / "experiment.yaml").write_text(
        json.dumps({"harness": {"path": "agent.py"}, "llm": {}, "arms": [arm]})
    )
    apply_experiment(study, file)
    assert "spark will be asked with the built-in prompt" in capsys.readouterr().err
    with study.editing_settings() as settings:
        settings["candidates"]["spark"]["prompt"] = "{{ state }}"
    apply_experiment(study, file)
    assert study.settings.candidates["spark"].prompt == "{{ state }}"
    assert not capsys.readouterr().err


def test_a_process_that_took_over_a_servers_id_is_left_alone(models, tmp_path):
    with subprocess.Popen([sys.executable, "-c", "input()", "8100"], stdin=subprocess.PIPE) as other:
        record = {"name": "old", "engine": "vllm", "port": 8100, "pid": other.pid, "started_at": 1e9}
        (tmp_path / "home/servers").mkdir(parents=True)
        (tmp_path / "home/servers/old.json").write_text(json.dumps(record | {"version": "", "source": ""}))
        assert "Running: none" in models("stop", "old", code=2).stderr
        models("stop", "--all")
        assert other.poll() is None
        other.communicate(b"\n")
