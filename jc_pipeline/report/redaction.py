"""A site with no name of its own is named after its prompt, so that name is trace text, and so are its choices' ids."""

import dataclasses
import re
from typing import Any

import msgspec
from markupsafe import Markup

from jc_pipeline.choices.inventory import load_inventory
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CHOICES


def without_prompt_names(study: Study, shown: Any) -> Any:
    """A copy of what a report is about to show, with a number in place of each such name."""
    sites = [name for name, site in load_inventory(study).sites.items() if site.named_by_prompt]
    if not sites:
        return shown
    choice_ids = [name for name, site in study.tables.read(CHOICES).select("choice_id", "site").rows() if site in sites]
    masks = {
        name: f"{kind}-{number}"
        for kind, names in (("site", sites), ("choice", choice_ids))
        for number, name in enumerate(sorted(names), 1)
    }
    any_name = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, sorted(masks, key=len, reverse=True)))})(?![\w-])")

    def masked(value: Any) -> Any:
        if isinstance(value, str) and not isinstance(value, Markup):
            return any_name.sub(lambda name: masks[name[0]], value)
        if isinstance(value, dict):
            return {key: masked(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [masked(each) for each in value]
        if isinstance(value, msgspec.Struct):
            return type(value)(**masked(msgspec.structs.asdict(value)))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return dataclasses.replace(value, **masked(vars(value)))
        return value

    return masked(shown)
