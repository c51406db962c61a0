"""A spared call's new tokens are still paid for by the next call. The calls are synthetic."""

import pytest

from jc_pipeline.models.cost.prices import listed_price
from jc_pipeline_tests.rows import row
from jc_pipeline_tests.student.tickets import add_calls, call, judge, new_study


@pytest.mark.parametrize("cached", [0, 2000])
def test_tokens_that_the_next_call_read_from_the_cache_are_not_saved(tmp_path, cached):
    def logged(number):
        usage = {"input_tokens": 2000, "output_tokens": 2, "cached_tokens": cached * (number % 2)}
        return call(number) | usage | {"task_id": f"t{number // 2}", "model": "gpt-4o"}

    study, price = new_study(tmp_path), listed_price("gpt-4o")
    add_calls(study, map(logged, range(1400)))
    judge(study)
    verdict = row(study, "verdicts")
    assert verdict["saving_per_1000"] / verdict["coverage"] == pytest.approx(1000 * price.cost(2000, 2, cached))


def test_nor_are_they_where_only_the_cost_of_each_call_is_known(tmp_path):
    def logged(number):
        usage = {"input_tokens": 2000, "output_tokens": 0, "cached_tokens": 2000 * (number % 2)}
        cost = {"model": "house-model", "cost_usd": 0.001 if number % 2 else 0.01}
        return call(number) | usage | cost | {"task_id": f"t{number // 2}"}

    study = new_study(tmp_path)
    add_calls(study, map(logged, range(1400)))
    judge(study)
    verdict = row(study, "verdicts")
    assert verdict["saving_per_1000"] / verdict["coverage"] == pytest.approx(1)
    assert verdict["estimated"]
