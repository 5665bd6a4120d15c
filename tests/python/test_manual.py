"""The manual: its commands and snippets run, its links and keys exist, and its tables are fresh."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from conftest import ROOT, mage

import mage_rl

PATH = ["train", "tasks", "environments", "models", "evaluation", "method", "gpus", "reference"]
MANUAL = [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in PATH)]
MANUAL += sorted(set(ROOT.glob("docs/*.md")) - set(MANUAL))
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```", re.M | re.S)
GRANITE, STAND_IN = "ibm-granite/granite-4.0-350m", str(ROOT / "mage-policy/tests/fixtures/qwen2")
QUICK = {
    "warm_start.steps": 2,
    "train.updates": 2,
    "train.tasks": 2,
    "train.group": 2,
    "eval.every": 2,
    "eval.validation_tasks": 2,
    "eval.tasks": 4,
}
#: The stand-in for Granite has a short context.
SHORT = {"policy.action_tokens": 5, "policy.note_tokens": 5, "prompt.max_tokens": 240}


def names(table, prefix=""):
    for name, value in table.items():
        yield prefix + name
        if isinstance(value, dict):
            yield from names(value, f"{prefix}{name}.")


@pytest.fixture
def keys():
    return set(names(tomllib.loads(mage("config", "process", "--all"))))


def parse(line, keys):
    subprocess.run(["bash", "-n", "-c", line], check=True)
    words = shlex.split(line, comments=True)
    if "mage" in words:
        mage(*words[words.index("mage") + 1 :], "--help")
        assert set(re.findall(r"--set ([\w.]+)=", line)) <= keys, line


def run_quickly(line):
    line = line.partition("  #")[0].replace(GRANITE, shlex.quote(STAND_IN))
    settings = SHORT if STAND_IN in line else {}
    if re.match(r"mage (train(?! --resume)|compare)", line):
        settings = settings | QUICK
    elif re.match(r"mage (eval|tournament)", line) and "--tasks" not in line:
        line += " --tasks 4"
    line += "".join(f" --set {key}={value}" for key, value in settings.items())
    ran = subprocess.run(line, shell=True, input="", capture_output=True, text=True)
    assert ran.returncode == 0, f"{line}\n{ran.stderr}"


def quickly(function):
    def call(*arguments, settings=(), model=None, **named):
        settings = {**dict(settings), **QUICK, **(SHORT if model else {})}
        return function(*arguments, settings=settings, model=model and STAND_IN, **named)

    return call


def test_a_reader_can_follow_it_from_first_page_to_last(keys, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    for name in ("train", "compare"):
        monkeypatch.setattr(mage_rl, name, quickly(getattr(mage_rl, name)))
    for page in MANUAL:
        variables = {}
        for language, mark, text in BLOCK.findall(page.read_text()):
            if "." in mark:
                Path(mark).write_text(text)
            if language == "sh":
                for line in text.replace("cargo run --release -- ", "mage ").splitlines():
                    is_run = line.startswith("mage ") and mark != "parse"
                    run_quickly(line) if is_run else parse(line, keys)
            elif language == "toml":
                Path("block.toml").write_text(text)
                mage("config", "block.toml")
            elif language == "json":
                assert all(isinstance(json.loads(line), dict) for line in text.splitlines())
            elif language == "python":
                exec(compile(text, page.name, "exec"), variables)
            else:
                assert language == "text"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*MANUAL, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


def test_the_keys_that_it_names_exist(keys):
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    text = "".join(map(Path.read_text, MANUAL))
    named = set(re.findall(rf"`((?:{sections})\.[a-z_.]+)[` ]", text))
    assert len(named) > 50 and not {key for key in named - keys if not key.endswith(".toml")}


def test_its_tables_are_those_that_the_code_and_the_results_give():
    subprocess.run([sys.executable, ROOT / "docs/generate/run.py", "--check"], check=True)
