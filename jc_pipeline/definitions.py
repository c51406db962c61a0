"""Dagster's entry point. It serves the study in $JCP_STUDY, or else ./study."""

from jc_pipeline.pipeline.graph import definitions_for
from jc_pipeline.study.folder import default_root

defs = definitions_for(str(default_root().resolve()))
