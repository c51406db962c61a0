"""How recorded decision traffic is judged."""

from jc_pipeline.study.settings.section import Section


class ShadowSettings(Section):
    pass
