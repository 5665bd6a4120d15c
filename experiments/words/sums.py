"""The reward for arithmetic word problems. Run as a program, it writes the problems."""

import json
import random
import re

NAMES = ["Ana", "Ben", "Chloe", "Dev", "Emma", "Farid"]
THINGS = ["apples", "coins", "stamps", "marbles", "books"]
PROBLEMS = 1500


def reward(completion: str, answer: int) -> float:
    """1 if the last number is the answer."""
    return float(re.findall(r"\d+", completion)[-1:] == [str(answer)])


def problem(rng: random.Random) -> tuple[str, int]:
    """Each has a catch: a fact that does not count, or a step that runs backwards."""
    (one, two), (things, others) = rng.sample(NAMES, 2), rng.sample(THINGS, 2)
    a, b, c = rng.randint(25, 60), rng.randint(10, 20), rng.randint(2, 9)
    story, question, answer = rng.choice(
        [
            (f"gets {b} more, and sells {c} {others}", f"{things} are left", a + b),
            (f"which is {b} fewer than {two}. {two} loses {c}", f"has {two} now", a + b - c),
            (f"after finding {b} and losing {c}", f"did {one} have at first", a - b + c),
            (f"and {two} has {b} but loses {c}", f"more has {one} than {two}", a - b + c),
            (f"which is {b} more than {two}", "have they together", 2 * a - b),
        ]
    )
    return f"{one} has {a} {things}, {story}. How many {question}?", answer


if __name__ == "__main__":
    seeded = random.Random(0)
    for _ in range(PROBLEMS):
        prompt, answer = problem(seeded)
        print(json.dumps({"prompt": prompt, "answer": answer}))
