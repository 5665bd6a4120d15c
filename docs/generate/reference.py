"""Tables of keys and fields, from `mage config` and from the doc comments of the Rust types."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from figures import Table


def keys(mage: str) -> Iterator[tuple[str, str, str]]:
    """The name, the default and the meaning of each key that `mage config` prints."""
    section = ""
    meaning: list[str] = []
    for line in subprocess.check_output([mage, "config", "process"], text=True).split("\n"):
        if line.startswith("#"):
            continues_choices = bool(meaning) and " | " in meaning[-1] and " | " in line[:16]
            meaning.append("|" * continues_choices + line[1:])
        elif line.startswith("["):
            section = line.strip("[]") + "."
        elif line:
            name, value = line.split(" = ", 1)
            if name != "preset":
                yield section + name, value, " ".join(" ".join(meaning).split())
            meaning = []


def members(file: Path, name: str) -> Iterator[tuple[str, str]]:
    """The JSON name and the doc comment of each field or variant of a public type."""
    source = file.read_text(encoding="utf-8")
    (body,) = re.findall(rf"^pub (?:struct|enum) {name} {{\n(.*?)^}}", source, re.M | re.S)
    for before, member in re.findall(r"((?:^ *[/#].*\n)+) *(?:pub )?(\w+)", body, re.M):
        if not re.search(r"serde\((skip|flatten)\)", before):
            about = " ".join(re.findall(r"/// (.*)", before))
            without_links = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", about)
            yield re.sub(r"\B([A-Z])", r"_\1", member).lower(), without_links


def tables(root: Path, mage: str) -> dict[str, Table]:
    def described(heading: str, file: str, *types: str) -> Table:
        found = (pair for name in types for pair in members(root / "mage-train/src" / file, name))
        return [[heading, "Meaning"], *([f"`{member}`", about] for member, about in found)]

    main_keys = ([f"`{name}`", f"`{value}`", about] for name, value, about in keys(mage))
    return {
        "keys": [["Key", "Default", "Meaning"], *main_keys],
        "metrics": described("Field of `metrics.jsonl`", "report/metrics.rs", "Metrics"),
        "report": described("Field", "report/evaluation.rs", "Figures", "Report"),
        "verdict": described("Field", "run/verdict/mod.rs", "Verdict"),
        "findings": described("Finding", "run/verdict/mod.rs", "Finding"),
    }
