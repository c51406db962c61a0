"""Starting a model server, waiting for it, and stopping it again. No other process is ever touched."""

import os
import socket
import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import msgspec
import psutil
from filelock import FileLock

from jc_pipeline.core.atomic import private_folder, write_atomically
from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.core.progress import note
from jc_pipeline.models.naming import short_name
from jc_pipeline.models.serving import engines, weights
from jc_pipeline.models.serving.catalogue import entry_for
from jc_pipeline.models.serving.engines import FORMAT_OF, HOST, Engine
from jc_pipeline.models.serving.weights import Weights, home

_PORTS = range(8100, 8200)
_GRACE_S = 15


class Server(msgspec.Struct):
    name: str
    engine: Engine
    port: int
    pid: int
    started_at: float
    version: str
    source: str

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}/v1"

    @property
    def settings(self) -> dict[str, Any]:
        return {"api": "chat", "url": self.url, "model": self.name, "price_in": 0, "price_out": 0}

    @property
    def record(self) -> Path:
        return home() / "servers" / f"{self.name}.json"

    def process(self) -> psutil.Process | None:
        """None once it has ended, even if another process now has its id."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            same = abs(process.create_time() - self.started_at) < 2 and str(self.port) in process.cmdline()
            return process if same else None
        return None

    def ready(self) -> bool:
        with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, self.port, timeout=2)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False


def running() -> list[Server]:
    records = (msgspec.json.decode(file.read_bytes(), type=Server) for file in sorted(home().glob("servers/*.json")))
    return [server for server in records if server.process()]


def local_settings(model: str) -> dict[str, Any] | None:
    """How to reach a model by the name that `pull` or `serve` was given, or that `list` shows."""
    name = short_name(model)
    if served := [server for server in running() if name == server.name or model == server.source]:
        return served[0].settings
    pulled = [known for known in weights.pulled() if name == known.name or model == known.source]
    if encoders := [known for known in pulled if known.format == "onnx"]:
        return {"api": "local", "model": encoders[0].source}
    if pulled or entry_for(model).about:
        raise InputError(f"{name} is not ready. Run `jcp models {'serve' if pulled else 'pull'} {name}` first.")
    return None


def weights_to_serve(model: str, engine: Engine | None, revision: str | None, file: str | None) -> Weights:
    """From a path, from an earlier pull, or else downloaded now, once it is clear that they can be served."""
    choices = [engine] if engine else engines.preferred_engines()
    formats = tuple(FORMAT_OF[choice] for choice in choices)
    if found := weights.on_disk(model):
        if found.format == "safetensors" and "vllm" not in choices:
            raise InputError(f"{model} is not GGUF, which llama.cpp needs. Convert it with convert_hf_to_gguf.py.")
        if engine and found.format not in formats:
            raise InputError(f"{model} is GGUF, which is served by llama.cpp. Leave out --engine.")
        return found
    if not entry_for(model).needs_server:
        raise InputError(f"{model} needs no server. Run `jcp models pull {model}`, and then use its name.")
    if not revision and not file:
        earlier = [known for known in weights.pulled() if model in (known.name, known.source)]
        if usable := [known for kind in formats for known in earlier if known.format == kind]:
            return usable[0]
        model = earlier[0].source if earlier and not entry_for(model).about else model
    engines.program_of("llama.cpp" if file else choices[0])
    return weights.pull(model, formats, revision, file)


def serve(model: Weights, name: str, port: int | None, context: int | None, extra: list[str], wait_s: float) -> Server:
    folder = private_folder(home() / "servers")
    log = folder / f"{name}.log"
    with FileLock(folder / "starting.lock"):
        servers = running()
        if server := next((server for server in servers if server.name == name), None):
            if server.version != model.version or port not in (None, server.port):
                raise InputError(f"{name} is already served at {server.url}. Run `jcp models stop {name}` first.")
        else:
            free = _free_port([port] if port else [p for p in _PORTS if p not in {other.port for other in servers}])
            server = _start(model, name, free, engines.command_for(model, name, free, context, extra), log)
    note(f"Waiting for {server.engine} to load {name}. Its log is {log}.")
    try:
        _wait_until_ready(server, log, wait_s)
    except BaseException:
        if server not in servers:
            stop(server)
        raise
    return server


def stop(server: Server) -> None:
    if process := server.process():
        family = [process]
        with suppress(psutil.Error):
            family += process.children(recursive=True)
            process.terminate()
        _wait_for_end([process], _GRACE_S)
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        _wait_for_end(family, _GRACE_S)
    server.record.unlink(missing_ok=True)


def _wait_for_end(processes: list[psutil.Process], seconds: float) -> None:
    """psutil's own wait never ends for an orphan that nothing reaps, as in a container."""
    deadline = time.monotonic() + seconds
    for process in processes:
        with suppress(psutil.Error):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.05)


def _free_port(ports: list[int]) -> int:
    for port in ports:
        with suppress(OSError), socket.create_server((HOST, port)):
            return port
    raise InputError(f"Port {ports[0]} is in use. Give another with --port.")


def _start(model: Weights, name: str, port: int, command: list[str], log: Path) -> Server:
    log.touch(0o600)
    with log.open("wb") as output:
        child = psutil.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | engines.ENVIRONMENT,
            start_new_session=True,
            creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
        )
    engine: Engine = "llama.cpp" if model.format == "gguf" else "vllm"
    server = Server(name, engine, port, child.pid, child.create_time(), model.version, model.source)
    try:
        write_atomically(server.record, msgspec.json.encode(server))
    except OSError:
        child.kill()
        raise
    return server


def _wait_until_ready(server: Server, log: Path, wait_s: float) -> None:
    deadline = time.monotonic() + wait_s
    while not server.ready():
        time.sleep(0.2)
        if not server.process():
            raise JcpError(f"{server.engine} ended before {server.name} was ready. The cause is at the end of {log}.")
        if time.monotonic() > deadline:
            raise JcpError(f"{server.name} was not ready after {wait_s:g} s. See {log}, or raise --wait.")
