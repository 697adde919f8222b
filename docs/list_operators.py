"""Rewrites the list at the end of operators.md from the importer's tables: python docs/list_operators.py"""

import re
import textwrap
from collections import defaultdict
from pathlib import Path

DOCS = Path(__file__).resolve().parent
PAGE = DOCS / "reference" / "operators.md"
HEADING = "## All operators\n"
TITLES = {'""': "ai.onnx", "ANY_DOMAIN": "Any domain"}


def operators_by_domain() -> dict[str, set[str]]:
    found = defaultdict(set)
    for path in (DOCS.parent / "src" / "onnx").rglob("*.c"):
        source = path.read_text()
        for domain, table in re.findall(r"^OPERATOR_FAMILY\(\w+, ([^,]+), (\w+)\);", source, re.MULTILINE):
            entries = source.partition(f"operator_entry {table}[] = {{")[2].partition("};")[0]
            found[TITLES.get(domain, domain.strip('"'))].update(re.findall(r'\{"(\w+)",', entries))
    return found


def current_page() -> str:
    page = PAGE.read_text().partition(HEADING)[0] + HEADING
    page += "\n`python docs/list_operators.py` writes this list from the tables in `src/onnx`.\n"
    for domain, names in sorted(operators_by_domain().items(), key=lambda item: item[0].lower()):
        page += f"\n### {domain} ({len(names)})\n\n{textwrap.fill(', '.join(sorted(names)), 120)}\n"
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page())
