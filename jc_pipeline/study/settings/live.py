"""What the study may do by itself once an agent routes."""

from jc_pipeline.models.settings_section import Section


class LiveSettings(Section):
    export_to: str | None = None
    """A standing `jcp export` to this folder, whenever a swap is gained, lost or proven on a new version."""
