"""A support desk whose actions are calls to tools. Each shop has one remedy that it allows.

The last episode earns 1/3 without memory, and 1 at best.
"""

from mage_bridge import Opening, Reset, Step, Tool, read_call, serve

CASE = {
    "type": "object",
    "properties": {"customer": {"type": "string"}, "order": {"type": "integer"}},
    "required": ["customer", "order"],
}
TOOLS = [
    Tool("refund", "Pay the money back.", CASE),
    Tool("replace", "Send a new one.", CASE),
    Tool("repair", "Have it mended.", CASE),
]
CUSTOMERS = ["Ada", "Ben", "Cleo", "Dev", "Eva", "Finn", "Gus", "Hana"]
GOODS = ["kettle", "lamp", "radio", "clock", "fan", "toaster"]


class Desk:
    def reset(self, request: Reset) -> Opening:
        task = request.task_rng()
        self.remedy = task.choice(TOOLS).name
        # A task's cases are its own too, so that a group is compared on the same ones.
        cases = [
            (task.choice(CUSTOMERS), task.randrange(10, 100), task.choice(GOODS))
            for _ in range(request.episode)
        ]
        customer, order, good = cases[-1]
        self.case = {"customer": customer, "order": order}
        return Opening(
            "You answer a shop's complaints. It allows only one remedy, always the same.",
            f"{customer} writes: the {good} of order {order} is broken.",
            tools=TOOLS,
        )

    def step(self, action: str) -> Step:
        call = read_call(action, TOOLS)
        if call is None:
            return Step("That is no call to a tool.", done=True, valid=False)
        is_allowed, is_found = call.name == self.remedy, call.arguments == self.case
        if not is_found:
            said = "That customer has no such order."
        elif is_allowed:
            said = f"Accepted. The shop's rule is to {self.remedy}."
        else:
            said = f"Refused. The shop's rule is to {self.remedy}."
        metrics = {"right arguments": is_found}
        return Step(said, is_allowed and is_found, done=True, summary=said, metrics=metrics)


if __name__ == "__main__":
    serve(Desk)
