"""Arithmetic word problems, answered in free text. The last number of the answer counts."""

import re

from mage_bridge import Opening, Reset, Step, serve

NAMES = ["Ana", "Ben", "Chloe", "Dev", "Emma", "Farid"]
THINGS = ["apples", "coins", "stamps", "marbles", "books"]


class Sums:
    def reset(self, request: Reset) -> Opening:
        rng = request.task_rng()
        name, things = rng.choice(NAMES), rng.choice(THINGS)
        has, gets, gives = rng.randint(10, 40), rng.randint(2, 20), rng.randint(2, 9)
        self.answer = has + gets - gives
        story = f"{name} has {has} {things}, gets {gets} more, and gives away {gives}."
        return Opening("Solve the problem.", f"{story} How many are left?")

    def step(self, action: str) -> Step:
        is_right = re.findall(r"\d+", action)[-1:] == [str(self.answer)]
        return Step("", float(is_right), done=True)


if __name__ == "__main__":
    serve(Sums)
