"""The manual's generated pages are up to date, and its links lead somewhere."""

import re

import pytest

from manual import PAGES
from support import ROOT


def test_the_benchmarks_page_and_chart_match_the_recorded_results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    import report

    for path, text in report.generated_files().items():
        assert path.read_text() == text, "run python bench/report.py"


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page))):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
