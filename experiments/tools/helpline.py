"""A support desk of five calls an episode, with prompts of about 1,000 tokens.

Each shop allows one remedy, which its handbook does not name. The last episode earns 1/3 without
memory, and 1 at best.
"""

import json

from mage_bridge import Opening, Reset, Step, Tool, read_call, serve


def taking(name: str, kind: str) -> dict[str, object]:
    return {"type": "object", "properties": {name: {"type": kind}}, "required": [name]}


ORDER = taking("order", "integer")
REMEDIES = ("refund", "replace", "repair")
TOOLS = [
    Tool("find_customer", "Look up a customer's account.", taking("name", "string")),
    Tool("get_order", "Read the details of an order.", ORDER),
    Tool("check_warranty", "See whether an order is still covered.", ORDER),
    Tool("check_stock", "See what the warehouse holds of an order's item.", ORDER),
    Tool("refund", "Pay the money back.", ORDER),
    Tool("replace", "Send a new one.", ORDER),
    Tool("repair", "Have it mended.", ORDER),
]
#: The tools that each of the five calls may be.
STAGES = [("find_customer",), ("get_order",), ("check_warranty",), ("check_stock",), REMEDIES]
RULES = (
    "You answer the complaints of a shop that sells small household goods by post. Customers write "
    "in when something arrives broken or stops working, and each message opens a case. Every case "
    "is audited at the end of the month, so the records must show that the account, the order, the "
    "warranty and the stock were all looked at before anything was promised. Never ask a customer "
    "for a password or a card number. Prices are in euros, and include tax and postage. The "
    "warehouse ships on weekdays, and the workshop takes about two weeks.\n"
    "Make five calls, in this order: find_customer, get_order, check_warranty, check_stock, and "
    "one remedy (refund, replace or repair). A call out of turn ends the case. The shop allows "
    "only one remedy, always the same."
)
CUSTOMERS = ["Ada", "Ben", "Cleo", "Dev", "Eva", "Finn", "Gus", "Hana"]
GOODS = ["kettle", "lamp", "radio", "clock", "fan", "toaster"]
TOWNS = ["Bergen", "Porto", "Ghent", "Turin", "Leeds", "Graz"]


class Helpline:
    def reset(self, request: Reset) -> Opening:
        self.remedy = request.task_rng().choice(REMEDIES)
        self.luck, self.stage = request.episode_rng(), 0
        self.name, self.good = self.luck.choice(CUSTOMERS), self.luck.choice(GOODS)
        self.order = self.luck.randrange(100, 10_000)
        complaint = f"{self.name} writes: the {self.good} of order {self.order} is broken."
        return Opening(RULES, complaint, tools=TOOLS)

    def step(self, action: str) -> Step:
        call = read_call(action, TOOLS)
        if call is None:
            return Step("That is no call to a tool.", done=True, valid=False)
        if call.name not in STAGES[self.stage]:
            return Step("That call is out of turn.", done=True)
        if call.arguments not in ({"name": self.name}, {"order": self.order}):
            return Step("There is no such record.", done=True)
        self.stage += 1
        result, metrics = json.dumps(self.result(call.name)), {"calls": self.stage}
        return Step(result, call.name == self.remedy, call.name in REMEDIES, metrics=metrics)

    def result(self, tool: str) -> dict[str, object]:
        luck = self.luck
        if tool == "find_customer":
            return {"name": self.name, "town": luck.choice(TOWNS), "orders": [self.order]}
        if tool == "get_order":
            return {"item": self.good, "price": luck.randrange(10, 90), "state": "delivered"}
        if tool == "check_warranty":
            return {"covered": True, "months_left": luck.randrange(1, 24)}
        if tool == "check_stock":
            return {"in_stock": luck.randrange(1, 40), "warehouse": luck.choice(TOWNS)}
        return {"accepted": tool == self.remedy, "rule": f"This shop's rule is to {self.remedy}."}


if __name__ == "__main__":
    serve(Helpline)
