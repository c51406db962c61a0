from jc_pipeline_tests.rows import rows
from jc_pipeline_tests.student.tickets import ENDINGS, add_calls, call, new_study


def test_a_counter_that_gains_a_digit_is_no_new_version(tmp_path):
    study = new_study(tmp_path)
    add_calls(study, (call(n, f"New ticket {n}: it {ENDINGS[n % 6]}") for n in range(800, 1200)))
    assert [version["calls"] for version in rows(study, "versions")] == [400]
    assert all(case["state"] for case in rows(study, "cases"))
