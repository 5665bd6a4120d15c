"""An example environment: find a hidden digit in three guesses."""

from mage_bridge import Opening, Reset, Step, serve

RULES = "Find the hidden number from 1 to 9 in 3 guesses."
ACTIONS = [str(number) for number in range(1, 10)]


class Guess:
    def reset(self, request: Reset) -> Opening:
        self.secret = request.task_rng().randint(1, 9)
        self.turn = 0
        return Opening(RULES, "Guess.", ACTIONS)

    def step(self, action: str) -> Step:
        self.turn += 1
        valid = action in ACTIONS
        if not valid:
            hint = "That is not a number from 1 to 9."
        elif int(action) == self.secret:
            return Step("Right.", 1.0, done=True, outcome="win", summary=f"It is {action}.")
        else:
            hint = f"It is {'above' if self.secret > int(action) else 'below'} {action}."
        if self.turn == 3:
            return Step(hint, done=True, outcome="loss", valid=valid, summary=hint)
        return Step(hint, actions=ACTIONS, valid=valid)


if __name__ == "__main__":
    serve(Guess)
