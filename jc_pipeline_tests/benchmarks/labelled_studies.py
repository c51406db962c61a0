"""Labelled messages as whole studies, through the steps of `jcp run`, with every text embedded once."""

import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import msgspec
import numpy as np
import polars as pl

from jc_pipeline.core.questions import Question
from jc_pipeline.student.encoder import Encoder
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.store import frame_of
from jc_pipeline_tests.benchmarks.labelled_streams import stored_embeddings


@contextmanager
def embedding_once(file):
    """The file is read if it is there, and written with any embeddings that it lacked."""
    known, embed = stored_embeddings(file), Encoder.embed
    count = len(known)

    def remembered(encoder, text):
        if text not in known:
            known[text] = embed(encoder, text)
        return known[text]

    with patch.object(Encoder, "embed", remembered):
        yield
    if len(known) > count:
        np.savez(file, texts=list(known), vectors=np.array(list(known.values())))


@contextmanager
def study_of(task_ids, texts, references, options, settings=""):
    """One approved choice, `intent`, with a case for each text."""
    question = Question("choice", "Route the user's message.", tuple(options))
    choice = {"choice_id": "intent", "origin": "traces", "site": "router", "approved": True, "options": options}
    choice["definition"] = msgspec.json.encode(question).decode()
    cases = pl.DataFrame({"case_id": task_ids, "state": texts, "reference": references}).with_columns(
        task_id="case_id", step_id="case_id", choice_id=pl.lit("intent"), call_choices=1, needs_rest=False
    )
    with tempfile.TemporaryDirectory() as folder, patch("jc_pipeline.trials.approval.approved_ids") as approved:
        approved.return_value = {"intent"}
        study = Study.open(Path(folder))
        study.settings_file.write_text(settings)
        study.tables.write(CHOICES, frame_of(CHOICES, [choice]))
        study.tables.write(CASES, cases)
        yield study, question
