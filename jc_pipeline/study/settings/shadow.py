"""How recorded decision traffic is judged."""

from pydantic import Field, NonNegativeFloat

from jc_pipeline.models.settings_section import Section


class ShadowSettings(Section):
    actions: str | None = None
    """A Python or JavaScript file with decide(state, answers). Verdicts then bound changed actions."""
    site_actions: dict[str, str] = {}
    """The same, for the requests of one site. A jev-by-example folder adds an entry for each example."""
    action_timeout_s: float = Field(10, gt=0)
    """How long decide may take over one request before it counts as having thrown."""
    prices: dict[str, NonNegativeFloat] = {}
    """USD per million input tokens of recorded models, by name; the upstream is baseline."""
    max_questions: int = Field(500, gt=0)
    """Only this many distinct questions of recorded traffic become choices, the most asked first."""
    may_fit_on_jev: bool = False
    """State that your agreement with TypeSafe lets you train the student on Jev's answers."""
