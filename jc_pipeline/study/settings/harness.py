"""A harness: the user's agent as code, run once per arm."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.models.settings_section import Section
from jc_pipeline.study.schemas.answers import BASELINE

POLICY_ARM = "policy"


class ArmSettings(Section):
    kind: Literal["baseline", "menu", "hybrid"] = "menu"
    """Who decides: the main model, the decider, or the decider when its confidence reaches tau."""
    decider: str | None = None
    """The name of a candidate."""
    label: str | None = None
    """What reports call the arm."""
    tau: float = Field(0.0, ge=0)
    """The confidence below which a hybrid arm asks the main model. Above 1 it always does."""
    tau_by_site: dict[str, Annotated[float, Field(ge=0)]] = {}
    """A tau of their own for some sites."""

    @model_validator(mode="after")
    def _has_a_decider(self) -> Self:
        if self.kind != "baseline" and not self.decider:
            raise ValueError(f"a {self.kind} arm needs a `decider`.")
        return self


class HarnessSettings(Section):
    path: str
    """The Python file with run(task, ctx). A relative path starts at the study."""
    tasks: str | None = None
    """JSON lines, one object a task. The default is tasks.jsonl beside the harness."""
    llm: ModelSettings | None = None
    """The main model. The default is the study's baseline."""
    arms: dict[str, ArmSettings] = {}
    """What to run besides the baseline, by name. The default is a menu arm for each candidate."""
    keep: list[str] = []
    """Sites that no menu or hybrid arm hands over. Their decisions get no verdict, and so no rule in the policy."""
    n_tasks: int | None = Field(None, gt=0)
    """Run only the first so many tasks. jcp run --limit takes a random sample."""
    holdout: float | None = Field(None, ge=0, le=1)
    """The share of tasks kept back for jcp run --verify, which sets it if need be."""
    seed: int = 0
    """Seeds Python's random module, alike for all arms of a task."""
    concurrency: int = Field(1, ge=1, le=64)
    """Tasks run at once, each in a process of its own. Above 1, times are less comparable."""
    timeout_s: float = Field(600, gt=0)
    """Seconds after which one arm of one task is stopped and scores 0."""
    side_effects: list[str] = []
    """Tools that only the baseline may call live, besides those in the harness's SIDE_EFFECTS."""
    scorer: Literal["harness", "exact", "contains"] = "harness"
    """harness uses its score(task, output), or exact if it has none. The others compare with the expected output."""
    expected_field: str = "expected"
    """The task's key for the expected output."""
    capture_text: bool = True
    """Keep the prompts and replies of ctx.llm. States, tool results and outputs are always kept."""
    experiment: str | None = None
    """The experiment.yaml that these settings came from. Its keys are read from there at each run."""

    @model_validator(mode="after")
    def _names_are_free(self) -> Self:
        if POLICY_ARM in self.arms or (BASELINE in self.arms and self.arms[BASELINE].kind != "baseline"):
            raise ValueError(f"`{BASELINE}` and `{POLICY_ARM}` are the names of built-in arms. Rename yours.")
        return self
