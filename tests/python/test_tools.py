"""A chat with tools has the tokens that `transformers` gives it, with Granite's real files."""

import json

from conftest import ROOT, mage
from transformers import AutoTokenizer

GRANITE = "ibm-granite/granite-4.0-350m"


def test_prompts_and_calls_have_the_tokens_of_transformers():
    desk = ROOT / "experiments/tools/desk.toml"
    mage("eval", desk, "--tasks=2", "--transcripts=played", "--set=policy.note_tokens=2")
    tokenizer = AutoTokenizer.from_pretrained(GRANITE)
    with open("played") as lines:
        tasks = [json.loads(line) for line in lines]
    assert len(tasks) == 2
    for task in tasks:
        episode, (act, note, _) = task["episodes"][0], task["turns"]
        tools = [{"type": "function", "function": tool} for tool in episode["tools"]]

        def tokens(messages, is_open, tools=tools):
            return tokenizer.apply_chat_template(
                messages, tools=tools, add_generation_prompt=is_open, return_dict=False
            )

        opening, result = episode["observations"]
        asked = f"{episode['instructions']}\n\n\n{opening}\nReply with only your action."
        messages = [{"role": "user", "content": asked}]
        assert act["prompt_ids"] == tokens(messages, True)
        call = {"type": "function", "function": json.loads(act["action"])}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        # The template ends a turn with a line break, after the stop token.
        assert act["prompt_ids"] + act["response_ids"] == tokens(messages, False)[:-1]
        request = note["prompt"][note["prompt"].index("Reward:") :]
        messages += [{"role": "tool", "content": result}, {"role": "user", "content": request}]
        assert note["prompt_ids"] == tokens(messages, True)
