"""Every reader of labels matches them to options in the same way."""

import pytest

from jc_pipeline.core.options import matcher
from jc_pipeline.core.questions import NOUL_OPTIONS, Question
from jc_pipeline.harness.options import option_of
from jc_pipeline.models.wire.validation import option_answer
from jc_pipeline.shadow.labels import truth_of


@pytest.mark.parametrize(
    ("value", "options", "option"),
    [
        ("Tech Support", ("tech_support", "billing"), "tech_support"),
        (1, NOUL_OPTIONS, "true"),
        ("0", NOUL_OPTIONS, "false"),
        (1.0, ("yes", "no"), "yes"),
        (True, ("yes", "no"), "yes"),
        (2.0, ("0", "1", "2"), "2"),
        ("CAFE\u0301", ("caf\u00e9", "bar"), "caf\u00e9"),
        (1, ("yes", "no", "maybe"), None),
        (2, NOUL_OPTIONS, None),
        ("Us", ("US", "us"), None),
    ],
)
def test_a_label_names_the_same_option_everywhere(value, options, option):
    assert matcher(options).whole(value) == option
    assert truth_of(value, Question("choice", "", options)) == option
    assert option_answer(options, value, None).answer == option
    assert option is None or option_of(value, options) == option
