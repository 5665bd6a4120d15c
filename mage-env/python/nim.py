"""An example game for two: take 1 to 3 stones, and whoever takes the last one wins."""

from __future__ import annotations

from mage_bridge import SEATS, Position, Reset, View, serve

RULES = "Take 1 to 3 stones in your turn. Whoever takes the last stone wins."


class Nim:
    def reset(self, request: Reset) -> Position:
        self.stones, self.player = request.task_rng().randint(5, 12), 0
        return self.position(instructions=RULES)

    def step(self, action: str) -> Position:
        if action not in self.legal():
            return self.position(valid=False)
        self.stones -= int(action)
        if self.stones > 0:
            self.player = 1 - self.player
            return self.position()
        views = [View("They took the last stone.", reward=-1, outcome="loss")] * 2
        views[self.player] = View("You took the last stone.", reward=1, outcome="win")
        return Position(None, views)

    def choose(self, name: str) -> str | None:
        """The move of a scripted opponent of our own. None leaves it to mage."""
        return str(self.stones % 4 or 1) if name == "perfect" else None

    def legal(self) -> list[str]:
        return [str(count) for count in range(1, min(3, self.stones) + 1)]

    def position(self, valid: bool = True, instructions: str | None = None) -> Position:
        view = View(f"{self.stones} stones are left.", self.legal())
        return Position(SEATS[self.player], [view, view], instructions, valid)


if __name__ == "__main__":
    serve(Nim)
