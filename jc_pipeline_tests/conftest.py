import os
from pathlib import Path

import pytest

from jc_pipeline.study.folder import Study
from jc_pipeline_tests.commands import Jcp

# These start first, so that no worker is left with one while the others have finished.
SLOW = {"test_ui", "test_run", "test_cluster", "test_real_data", "test_crashes", "test_readme", "test_packaging"}
SLOW |= {"test_walkthrough", "test_real_models", "test_damage"}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in SLOW)


@pytest.fixture(scope="session")
def samples():
    """The folder with traces/, suites/ and labelled/."""
    if not os.environ.get("JCP_SAMPLES"):
        pytest.skip("JCP_SAMPLES is not set")
    return Path(os.environ["JCP_SAMPLES"]).resolve()


@pytest.fixture
def study(tmp_path):
    return Study.open(tmp_path / "study")


@pytest.fixture
def jcp(tmp_path):
    """The installed command, run in a scratch folder on the same study as the `study` fixture."""
    return Jcp(tmp_path)


@pytest.fixture
def browser():
    """One for each test: while Playwright is open its event loop runs, and no other test could start one."""
    from jc_pipeline_tests.chromium import launched

    with launched() as chromium:
        yield chromium
