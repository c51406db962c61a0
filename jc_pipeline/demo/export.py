"""The synthetic agent's runs as a Langfuse export. Tokens and times are made up from the texts' lengths."""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.demo.agent import MAIN_MODEL, PRICE_IN, PRICE_OUT, PROMPTS, AgentCall, run_agent
from jc_pipeline.demo.travellers import Traveller, travellers

TASKS = 400
_FIRST_DAY = datetime(2026, 3, 2, 9, tzinfo=UTC)


def write_export(path: Path, tasks: int = TASKS, seed: int = 0) -> None:
    traces = (
        _trace(traveller, _FIRST_DAY + timedelta(minutes=17 * number))
        for number, traveller in enumerate(travellers(tasks, seed))
    )
    write_atomically(path, "".join(json.dumps(trace) + "\n" for trace in traces))


def _trace(traveller: Traveller, started: datetime) -> dict[str, Any]:
    chance = random.Random(traveller.id)
    observations, clock = [], started
    for number, step in enumerate(run_agent(traveller)):
        ended = clock + timedelta(milliseconds=chance.randrange(280, 520) + 4 * len(step.output))
        observations.append(
            {
                "id": f"{traveller.id}-{number}",
                "traceId": traveller.id,
                "parentObservationId": None,
                "name": step.name,
                "startTime": clock.isoformat(),
                "endTime": ended.isoformat(),
                "output": step.output,
                **(_generation(step) if step.name in PROMPTS else {"type": "TOOL", "input": step.input}),
            }
        )
        clock = ended
    return {
        "id": traveller.id,
        "name": "synthetic-travel-agent",
        "timestamp": started.isoformat(),
        "tags": ["synthetic"],
        "observations": observations,
    }


def _generation(step: AgentCall) -> dict[str, Any]:
    prompt = PROMPTS[step.name]
    tokens_in, tokens_out = (len(prompt) + len(step.input)) // 4, len(step.output) // 4 + 1
    return {
        "type": "GENERATION",
        "model": MAIN_MODEL,
        "input": [{"role": "system", "content": prompt}, {"role": "user", "content": step.input}],
        "usageDetails": {"input": tokens_in, "output": tokens_out},
        "costDetails": {"total": (tokens_in * PRICE_IN + tokens_out * PRICE_OUT) / 1e6},
    }
