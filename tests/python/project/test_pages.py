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


def test_every_page_can_be_reached_from_the_readme():
    linked = {ROOT / name for name in re.findall(r"\]\(([^)#]*)", (ROOT / "README.md").read_text())}
    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_every_environment_variable_is_listed():
    folders = ("src", "cli", "compat", "serving", "python", "tests/python", "bench")
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in (".c", ".h", ".py")]
    used = {
        name for path in sources for name in re.findall(r'(?:environ|getenv)\S*?[(\[]"(STOKER_\w+)"', path.read_text())
    }
    listed = set(re.findall(r"`(STOKER_\w+)`", (ROOT / "docs/reference/environment.md").read_text()))
    assert used == listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_and_make_targets_that_a_page_names_exist(page):
    text = page.read_text()
    for path in re.findall(r"[` ]((?:src|tests|bench|tools|examples|docs|cmake)/[\w./-]*\w)", text):
        assert (ROOT / path).exists(), path
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert not set(re.findall(r"(?:`|^    )make ([a-z][\w-]*)", text, re.MULTILINE)) - set(targets)


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "benchmarks.md"], ids=lambda page: page.name)
def test_commands_are_fenced_so_that_they_are_run(page):
    assert not re.findall(r"^    stoker .*", prose(page), re.MULTILINE)
