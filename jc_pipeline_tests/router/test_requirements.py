import json
import sys

import pytest

from jc_pipeline.core.errors import InputError
from jc_pipeline.router.policy import Policy
from jc_pipeline.router.requirements import check_extras, extras_of, install_line

SUBFOLDER = "#subdirectory=.packaging/jc-router"
GIT = {"url": "https://example.com/jcp.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}


def test_the_extras_follow_the_models(policy, amend):
    assert extras_of(Policy.read(policy), policy) == []
    (policy / "students" / "encoder-00").mkdir()
    assert extras_of(Policy.read(policy), policy) == ["encoder"]
    amend(settings={"api": "local", "model": "a/b"})
    assert extras_of(Policy.read(policy), policy) == ["local"]


def test_a_missing_extra_is_named_with_its_install_line(amend, monkeypatch):
    policy = amend(settings={"api": "chat", "url": "http://127.0.0.1:1/v1", "model": "small"})
    check_extras(Policy.read(policy), policy)
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(InputError, match=r'needs aiohttp\. Run: pip install "jc-router\[remote\]'):
        check_extras(Policy.read(policy), policy)


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        ({}, "==3.2.1"),
        (GIT, f" @ git+https://example.com/jcp.git@abc{SUBFOLDER}"),
        ({"url": "file:///clone"}, f" @ file:///clone{SUBFOLDER}"),
        ({"url": "file:///jc_pipeline/jc_pipeline-3.whl"}, " @ file:///jc_pipeline/jc_router-3.whl"),
    ],
)
def test_the_install_line_names_the_place_that_this_release_came_from(tmp_path, monkeypatch, origin, source):
    (record := tmp_path / "jc_pipeline-3.2.1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: jc-pipeline\nVersion: 3.2.1\n")
    (record / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    assert install_line(Policy(), tmp_path) == f'pip install "jc-router{source}"'
