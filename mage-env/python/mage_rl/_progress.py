"""A bar for each phase of the work, on standard error."""

from __future__ import annotations

import sys
from typing import Any

from tqdm import tqdm


class Progress:
    def __init__(self, is_shown: bool) -> None:
        self.is_shown, self.phase = is_shown, ""
        self.bar: Any = None

    def advance(self, phase: str, done: int, total: int, detail: str) -> None:
        if not self.is_shown:
            return
        if phase != self.phase:
            self.__exit__()
            self.phase = phase
            self.bar = tqdm(desc=phase, total=total, initial=done, leave=False, mininterval=0.5)
        self.bar.set_postfix_str(detail, refresh=False)
        self.bar.update(done - self.bar.n)

    def say(self, text: str) -> None:
        if self.is_shown or text.startswith("warning:"):
            tqdm.write(text, file=sys.stderr)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        if self.bar is not None:
            self.bar.close()
