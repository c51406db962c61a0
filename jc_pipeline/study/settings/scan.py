"""A table that the study scans."""

from jc_pipeline.study.settings.section import Section


class ScanSettings(Section):
    path: str
    """The file to scan."""
