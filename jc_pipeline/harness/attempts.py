"""What a harness run leaves behind, and what the worker process and its parent tell each other."""

from typing import Any, Literal

import msgspec

from jc_pipeline.core.questions import Question, Response

Stop = Literal["crash", "timeout", "side effect", "model error"]

MAIN = "main"


class AttemptStep(msgspec.Struct, tag="Step", omit_defaults=True):
    """One use of ctx. The fields that RUN_STEPS also has are described there. Stored attempts hold the tag."""

    kind: Literal["llm", "tool", "decision"]
    name: str
    source: str = MAIN
    key: str | None = None
    choice_id: str | None = None  # set only where a rule of the policy was applied
    input: str | None = None
    output: str | None = None
    proposed: str | None = None
    confidence: float | None = None
    escalated: str | None = None
    truth: str | None = None
    duration_ms: float = 0
    main_calls: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cost_usd: float | None = 0
    error: str | None = None
    identity: str | None = None  # the same in two arms that made the same tool call or faced the same decision
    question: Question | None = None
    structured: bool = False  # whether a decision's input is JSON
    response: Response | None = None  # the decider's, if it was asked the very question


class Ending(msgspec.Struct, tag=True, omit_defaults=True):
    duration_ms: float
    score: float | None = None
    output: str | None = None
    error: str | None = None
    stopped: Stop | None = None


class Attempt(msgspec.Struct, omit_defaults=True):
    """One arm's run of one task."""

    task_id: str
    arm: str
    task_stamp: str  # of the code, the task and the main model's settings
    arm_stamp: str
    version: str | None  # of whatever decides in this arm
    round: str  # attempts that share one are compared, and share tool results
    sitting: str  # attempts that share one ran back to back
    turn: int
    concurrency: int
    ending: Ending
    packed_steps: msgspec.Raw  # decoded a task at a time, to keep memory low

    def steps(self) -> list[AttemptStep]:
        return msgspec.json.decode(self.packed_steps, type=list[AttemptStep])


class Arm(msgspec.Struct, omit_defaults=True):
    """An arm as a worker needs it. A model's settings travel as a plain mapping."""

    name: str
    kind: Literal["baseline", "menu", "hybrid", "policy"]
    decider: str | None = None
    tau: float = 0
    tau_by_site: dict[str, float] = {}
    keep: list[str] = []
    model: dict[str, Any] | None = None
    students: dict[str, tuple[dict[str, Any], Question]] = {}  # by choice id, with what each was taught
    policy: str | None = None  # a file


class Setup(msgspec.Struct, tag=True):
    study: str
    harness: dict[str, Any]  # with its llm filled in
    arms: list[Arm]


class Ready(msgspec.Struct, tag=True):
    side_effects: bool


class Job(msgspec.Struct, tag=True):
    task_id: str
    task: str
    arm: str
    round: str
    recorded: list[AttemptStep]  # the round's tool calls so far


class Failure(msgspec.Struct, tag=True):
    """The run cannot go on."""

    message: str
    kind: Literal["input", "cost", "run"]
