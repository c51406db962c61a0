import shutil

import msgspec
import pytest

from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.router.policy import Policy
from jc_pipeline_tests.student.tickets import add_calls, call, judge, new_study


@pytest.fixture(scope="package")
def desk(tmp_path_factory):
    """A study whose student may take over `triage`, with its policy exported."""
    study = new_study(tmp_path_factory.mktemp("desk"))
    add_calls(study, map(call, range(600)))
    judge(study)
    export_policy(study)
    return study


@pytest.fixture
def policy(desk, tmp_path):
    return shutil.copytree(desk.root / "policy", tmp_path / "shipped")


@pytest.fixture
def amend(policy):
    """Change the fields of the policy's one rule."""

    def amended(proof=None, **fields):
        old = Policy.read(policy)
        rule = msgspec.structs.replace(old.rules["triage"], **fields)
        rule = msgspec.structs.replace(rule, proof=msgspec.structs.replace(rule.proof, **proof or {}))
        msgspec.structs.replace(old, rules={"triage": rule}).write(policy)
        return policy

    return amended
