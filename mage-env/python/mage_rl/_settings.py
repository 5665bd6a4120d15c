"""Python's values as the `mage` program's arguments."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, Union

#: The keys of `mage config`, whole or nested: {"train.updates": 9, "meta": {"episodes": 2}}
Settings = Mapping[str, Any]
Place = Union[str, "os.PathLike[str]"]


def toml(value: Any) -> str:
    if isinstance(value, os.PathLike):
        value = os.path.abspath(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, (str, bool, int, float)):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{toml(str(key))} = {toml(v)}" for key, v in value.items()) + "}"
    if isinstance(value, Iterable):
        return "[" + ", ".join(map(toml, value)) + "]"
    raise TypeError(f"a setting cannot be {value!r}")


def overrides(settings: Settings | None, model: Place | None = None) -> list[str]:
    given = {**({} if model is None else {"policy.model": model}), **(settings or {})}
    return [f"--set={key}={toml(value)}" for key, value in given.items()]


def flags(**named: object) -> list[str]:
    """`--name=value` for each, `--name` for True, and nothing for None or False."""
    given = {f"--{name.replace('_', '-')}": value for name, value in named.items()}
    shown = {
        flag: value for flag, value in given.items() if value is not None and value is not False
    }
    return [flag if value is True else f"{flag}={plain(value)}" for flag, value in shown.items()]


def plain(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
