"""The recording process: one thread writes what the relaying process sends, while the candidates are asked."""

import asyncio
import gc
import hmac
import itertools
import os
import secrets
import signal
import threading
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from io import BufferedWriter
from pathlib import Path

import msgspec

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.child_process import private_pipes
from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.progress import note
from jc_pipeline.models.naming import ModelName
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.proxy.candidate import Candidate, Pending
from jc_pipeline.proxy.exchanges import (
    CODECS,
    NOT_UNDERSTOOD,
    answered_record,
    failure_record,
    ledger_entry,
    logged_call,
)
from jc_pipeline.proxy.messages import Counts, Exchange, Plan, Stop, batches
from jc_pipeline.proxy.record_writer import Notebook
from jc_pipeline.proxy.retries import Retries
from jc_pipeline.router.live.trial import TRIAL_FOLDER, TrialFolder
from jc_pipeline.shadow.records import DROPPED, Record, Reply, chat_log_folder
from jc_pipeline.study.folder import Study

# Reading in gulps keeps this process from waking, and competing for a core, on every request.
_REST_S = 0.02

_encode = msgspec.json.Encoder().encode


class Recorder:
    def __init__(self, plan: Plan) -> None:
        study = Study(Path(plan.study))
        self._plan = plan
        self._flags = {ModelName.parse(flag).name: flag for flag in plan.flagged}
        self._candidates = [Candidate(study, name, plan.queue, self._keep) for name in (*plan.known, *self._flags)]
        self._counts = Counts(candidates={candidate.name: candidate.counts for candidate in self._candidates})
        self._records, self._chat_log = Notebook(study, study.records), Notebook(study, chat_log_folder(study))
        self._ledger = Notebook(study, TrialFolder(study.root / TRIAL_FOLDER).ledger)
        self._retries = Retries()
        self._secret = _fingerprint_secret(study)
        self._replies: list[bytes] = []
        self._loop = asyncio.get_running_loop()
        self._stop, self._ended = asyncio.Event(), asyncio.Event()

    async def run(self, messages: Iterable[list[Plan | Exchange | Stop]], reports: BufferedWriter) -> None:
        serving = [
            candidate.serve_flag(self._flags[candidate.name])
            if candidate.name in self._flags
            else candidate.serve(ModelSettings.model_validate(self._plan.known[candidate.name]))
            for candidate in self._candidates
        ]
        work = (*serving, self._report(reports), self._drained(), self._ended.wait())
        threading.Thread(target=self._read, args=(messages,), daemon=True).start()
        done, _ = await asyncio.wait([asyncio.create_task(each) for each in work], return_when=asyncio.FIRST_COMPLETED)
        self._write_replies()
        self._records.close()
        self._chat_log.close()
        self._ledger.close()
        with suppress(OSError):
            reports.write(_encode(self._counts) + b"\n")
            reports.flush()
        for candidate in self._candidates:
            candidate.close()
        for task in done:
            task.result()

    async def _drained(self) -> None:
        await self._stop.wait()
        for candidate in self._candidates:
            await candidate.drained()

    async def _report(self, reports: BufferedWriter) -> None:
        last = b""
        while True:
            self._write_replies()
            if (now := _encode(self._counts)) != last:
                last = now
                with suppress(OSError):
                    reports.write(now + b"\n")
                    reports.flush()
            await asyncio.sleep(2 * _REST_S)

    def _keep(self, record: Record) -> None:
        self._replies.append(_encode(record))

    def _write_replies(self) -> None:
        replies, self._replies = self._replies, []
        self._records.write(replies)

    def _read(self, messages: Iterable[list[Plan | Exchange | Stop]]) -> None:
        try:
            for batch in messages:
                exchanges = [message for message in batch if isinstance(message, Exchange)]
                self._record(exchanges)
                if any(isinstance(message, Stop) for message in batch):
                    self._loop.call_soon_threadsafe(self._stop.set)
                elif sum(len(exchange.request.content) for exchange in exchanges) < 1 << 13:
                    time.sleep(_REST_S)
        finally:
            self._loop.call_soon_threadsafe(self._ended.set)

    def _record(self, exchanges: list[Exchange]) -> None:
        counts = self._counts
        records, failures, calls, pending = [], [], [], []
        self._ledger.write([_encode(entry) for entry in map(ledger_entry, exchanges) if entry])
        for exchange in (each for each in exchanges if each.keep):
            try:
                if (record_id := self._retries.record_id(exchange)) is None:
                    counts.retries += 1
                elif exchange.reply is None:
                    failures.append(_encode(failure_record(record_id, exchange)) if exchange.api in CODECS else None)
                elif exchange.api not in CODECS:
                    calls.append(_encode(logged_call(exchange, exchange.reply)))
                else:
                    record, request = answered_record(record_id, exchange, exchange.reply)
                    if self._plan.redact or request.images:
                        record.state = None
                        record.fingerprint = self._fingerprint(request.state, request.images)
                    record.replies |= dict.fromkeys(counts.candidates, Reply(error=DROPPED))
                    records.append(_encode(record))
                    pending.append(Pending(record_id, request, len(_encode(request))))
            except NOT_UNDERSTOOD:
                counts.not_understood += 1
        counts.upstream_failures += len(failures)
        if self._records.write([*filter(None, failures), *records]):
            counts.recorded += len(records)
            self._loop.call_soon_threadsafe(self._offer, pending)
        else:
            counts.unwritten += len(records)
        if self._chat_log.write(calls):
            counts.chat_calls += len(calls)
        else:
            counts.unwritten += len(calls)
        counts.received += len(exchanges)

    def _offer(self, pending: list[Pending]) -> None:
        for candidate, each in itertools.product(self._candidates, pending):
            candidate.offer(each)

    def _fingerprint(self, *content: object) -> str:
        return hmac.digest(self._secret, msgspec.json.encode(content, order="sorted"), "sha256")[:16].hex()


def _fingerprint_secret(study: Study) -> bytes:
    """Without it, whoever has the records or tables cannot test guesses at a redacted state."""
    path, secret = study.state / "fingerprint-secret", secrets.token_bytes(32)
    with suppress(OSError):
        if path.exists():
            return path.read_bytes()
        write_atomically(path, secret)
    return secret


async def _main() -> None:
    pipe, reports = private_pipes()
    messages = batches(pipe)
    first = next(messages, [])
    code = 0
    try:
        if first and isinstance(first[0], Plan):
            recorder = Recorder(first[0])
            gc.freeze()
            await recorder.run(itertools.chain([first], messages), reports)
    except JcpError as error:
        code = 1
        note(f"Nothing can be recorded: {error}")
    except Exception:
        code = 1
        traceback.print_exc()
    finally:
        os._exit(code)  # a hung candidate's thread would hold up an ordinary exit


if __name__ == "__main__":
    # A terminal or service manager signals the whole group. The relaying process says when to stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    asyncio.run(_main())
