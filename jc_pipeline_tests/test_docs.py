import re
from pathlib import Path

from jc_pipeline_tests.reference import pages

ROOT = Path(__file__).parents[1]


def test_the_reference_is_current():
    stale = [path.name for path, text in pages().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run: python -m jc_pipeline_tests.reference"


def test_links_lead_somewhere():
    broken = [
        (page.name, target)
        for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"))
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
        if not (page.parent / target).exists()
    ]
    assert broken == []
