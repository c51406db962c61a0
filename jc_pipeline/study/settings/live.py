"""What the study may do by itself once an agent routes."""

from typing import Literal

from jc_pipeline.models.settings_section import Section


class LiveSettings(Section):
    export_to: str | None = None
    """A standing `jcp export` to this folder, whenever a swap is gained, lost or proven on a new version."""
    keep_approval: Literal["if_plain", "always", "never"] = "if_plain"
    """Whether a routed choice stays approved when its prompt is reworded. A plain one has no rest_unused or prose."""
