"""The exact values of the preset `frozenlake`. Usage: frozenlake_values.py [EPISODES [TURNS]]

Gymnasium makes each cell a hole one time in five, and draws again until the goal can be reached.
The best player picks a path for each episode, knowing which cells have held and which have not.
"""

import functools
import sys
from collections.abc import Iterator

SIZE, HOLE = 4, 0.2
GOAL = SIZE * SIZE - 1


def neighbours(cell: int) -> Iterator[int]:
    row, column = divmod(cell, SIZE)
    for r, c in ((row + 1, column), (row, column + 1), (row - 1, column), (row, column - 1)):
        if 0 <= r < SIZE and 0 <= c < SIZE:
            yield r * SIZE + c


def paths(turns: int, way: tuple[int, ...] = (0,)) -> Iterator[tuple[int, ...]]:
    """The cells between the start and the goal, on each way that enters none twice."""
    if way[-1] == GOAL:
        yield way[1:-1]
    elif turns:
        for cell in neighbours(way[-1]):
            if cell not in way:
                yield from paths(turns - 1, (*way, cell))


def main() -> None:
    episodes, turns = [*map(int, sys.argv[1:]), *(3, 7)[len(sys.argv) - 1 :]]
    allowed = list(paths(turns))
    every = [sum(1 << cell for cell in path) for path in paths(SIZE * SIZE)]
    maps = (inner << 1 for inner in range(1 << GOAL - 1))
    solvable = sum(
        HOLE ** holes.bit_count() * (1 - HOLE) ** (GOAL - 1 - holes.bit_count())
        for holes in maps
        if any(not holes & path for path in every)
    )

    @functools.cache
    def best(safe: int, holes: int, left: int) -> float:
        """The chance of a win in the last episode, on any map. A win shows that it is solvable."""
        most = 0.0
        for path in allowed:
            if any(holes >> cell & 1 for cell in path):
                continue
            value, reached, held = 0.0, 1.0, safe
            for cell in (cell for cell in path if not safe >> cell & 1):
                if left > 1:
                    value += reached * HOLE * best(held, holes | 1 << cell, left - 1)
                reached, held = reached * (1 - HOLE), held | 1 << cell
            most = max(most, value + reached)
        return most

    print(f"no_memory = {best(0, 0, 1) / solvable:.4f}")
    print(f"best_adaptive = {best(0, 0, episodes) / solvable:.4f}")


if __name__ == "__main__":
    main()
