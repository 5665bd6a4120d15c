"""Rewrites the manual's tables that stand between `<!-- NAME -->` and `<!-- /NAME -->`."""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path

import matches
import reference

ROOT = Path(__file__).resolve().parents[2]
REGION = re.compile(r"<!-- ([\w-]+) -->\n.*?<!-- /\1 -->", re.DOTALL)


def markdown(rows: list[list[str]]) -> str:
    """A table whose first row is its heading."""
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mage", default="mage", help="the program")
    parser.add_argument("--check", action="store_true", help="fail if a page would change")
    options = parser.parse_args()
    tables = reference.tables(ROOT, options.mage) | matches.tables()

    def filled(region: re.Match[str]) -> str:
        return f"<!-- {region[1]} -->\n{markdown(tables[region[1]])}\n<!-- /{region[1]} -->"

    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        old = page.read_text(encoding="utf-8")
        new = REGION.sub(filled, old)
        if new == old:
            continue
        if options.check:
            sys.exit(f"A table in {page.name} is out of date. Run docs/generate/run.py.")
        page.write_text(new, encoding="utf-8")


if __name__ == "__main__":
    main()
