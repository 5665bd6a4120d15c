"""`mage serve-agent --http`, with the `openai` client."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import numpy as np
import openai
import pytest
from conftest import QUICK, ROOT, mage, sets
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import mage_rl

HELLO = [{"role": "user", "content": "Hello."}]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer", "minimum": 1}},
    "required": ["city", "days"],
}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]


@contextlib.contextmanager
def served(source, *more, key=""):
    command = ["mage", "serve-agent", source, "--http=0", "--backend=cpu", *more]
    env = {**os.environ, "MAGE_API_KEY": key}
    with subprocess.Popen(command, stdout=-1, text=True, env=env) as child:
        try:
            url = child.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            direct = openai.DefaultHttpxClient(trust_env=False)
            yield openai.OpenAI(base_url=url, api_key=key or "-", max_retries=0, http_client=direct)
        finally:
            child.send_signal(signal.SIGINT)
    assert child.returncode == 130


def ask(client, messages=HELLO, **fields):
    return client.chat.completions.create(model="any", messages=messages, **fields)


def test_it_answers_as_the_runs_model_does():
    run = mage_rl.train("kuhn", settings={**QUICK, "warm_start.steps": 40}, backend="cpu")
    mage("eval", run.path, "--tasks=1", "--transcripts=played", "--set=eval.top_k=1")
    with open("played") as lines:
        turn = next(turn for turn in json.load(lines)["turns"] if turn["kind"] == "reflect")
    with served(run.path) as client:
        assert [model.id for model in client.models.list()] == ["kuhn"]
        messages = [{"role": "user", "content": [{"type": "text", "text": turn["prompt"]}]}]
        same = {"temperature": 0, "max_tokens": len(turn["response_ids"])}
        reply = ask(client, messages, **same)
        assert reply.choices[0].message.content == turn["response"]
        assert reply.usage.prompt_tokens == len(turn["prompt_ids"])
        chunks = [c.choices[0].delta.content for c in ask(client, messages, stream=True, **same)]
        assert "".join(chunks) == turn["response"] and len(chunks) >= len(turn["response_ids"])
        scored = ask(client, messages, logprobs=True, **same).choices[0].logprobs.content
        assert "".join(token.token for token in scored) == turn["response"]
        assert all(-20 < token.logprob < 0 for token in scored)
        cut = ask(client, messages, stop=turn["response"][3:], **same)
        assert cut.choices[0].message.content == turn["response"][:3]
        first = ask(client, messages, stop=scored[0].token, **same)
        assert (first.usage.completion_tokens, first.choices[0].finish_reason) == (1, "stop")

        def draw(seed):
            choices = ask(client, seed=seed % 4, n=2, max_tokens=8, temperature=2).choices
            return [choice.message.content for choice in choices]

        drawn = list(ThreadPoolExecutor(8).map(draw, range(8)))
        assert drawn[:4] == drawn[4:] and len({text for pair in drawn for text in pair}) > 4


def test_its_calls_fit_their_schema():
    with served("kuhn", "--set=prompt.max_tokens=2000") as client:
        reply = ask(client, tools=TOOLS, tool_choice="required", n=8, max_tokens=30, seed=1)
        for choice in reply.choices:
            call = choice.message.tool_calls[0]
            jsonschema.validate(json.loads(call.function.arguments), SCHEMA)
        result = {"role": "tool", "tool_call_id": call.id, "content": "Rain."}
        later = ask(client, [*HELLO, choice.message, result], tools=TOOLS, max_tokens=2)
        assert later.usage.prompt_tokens > reply.usage.prompt_tokens


def reciter(pieces):
    """A model whose answer to any prompt is `pieces`, each of which is one token."""
    folder = Path(shutil.copytree(ROOT / "mage-policy/tests/fixtures/llama", "reciter"))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(pieces)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = json.loads((folder / "config.json").read_text())
    config |= {"vocab_size": tokenizer.get_vocab_size(), "tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(config))

    # With its layers zeroed, each token's embedding names the next token.
    old = [item for shard in folder.glob("model-*") for item in load_file(shard).items()]
    weights = {name: np.full(own.shape, "norm" in name, "f4") for name, own in old}
    for file in folder.glob("model*"):
        file.unlink()
    embedding, head = np.zeros((2, config["vocab_size"], config["hidden_size"]), "f4")
    embedding[:, 0] = 1
    ids = [tokenizer.token_to_id(piece) for piece in pieces]
    embedding[ids] = np.eye(config["hidden_size"])[1 : len(ids) + 1]
    head[[*ids, config["eos_token_id"]], range(len(ids) + 1)] = 10
    weights |= {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    save_file(weights, folder / "model.safetensors")
    return folder


def test_it_returns_the_calls_and_the_text_that_the_model_wrote():
    calls = [{"city": "Köln", "days": 10**30 + 1}, {"city": "Oslo", "days": 1}]
    text = 'So {"a": 1}.'
    spelled = [json.dumps({"name": "weather", "arguments": one}) for one in calls]
    model = reciter([text[:3], text[3:], *spelled])
    with served("kuhn", *sets(f"policy.model={model}")) as client:
        same = {"tools": TOOLS, "temperature": 0, "max_tokens": 9}
        message = ask(client, **same).choices[0].message
        assert [json.loads(call.function.arguments) for call in message.tool_calls] == calls
        deltas = [chunk.choices[0].delta for chunk in ask(client, stream=True, **same)]
        assert "".join(delta.content or "" for delta in deltas) == message.content == text
        assert len(deltas[-1].tool_calls) == 2
        assert (
            len(ask(client, parallel_tool_calls=False, **same).choices[0].message.tool_calls) == 1
        )


def test_it_refuses_what_is_past_its_limits_and_goes_on():
    with served("kuhn") as client:
        for fields, status, cause in [
            ({"max_tokens": 10**6}, 400, "do not fit the context"),
            ({"messages": [{"role": "user", "content": "word " * 9000}]}, 400, "do not fit"),
            ({"messages": []}, 400, "is empty"),
            (
                {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
                400,
                "only text",
            ),
            ({"n": 17}, 400, "from 1 to 16"),
            ({"temperature": -1}, 400, "from 0 to 2"),
            ({"top_logprobs": 2}, 400, "`top_logprobs` is not supported"),
            ({"extra_body": {"min_p": 0.1}}, 400, "`min_p` is not supported"),
            ({"tool_choice": "required"}, 400, "none of the tools"),
            ({"extra_headers": {"Host": "example.test"}}, 403, "localhost"),
            ({"extra_headers": {"Content-Type": "text/plain"}}, 415, "application/json"),
        ]:
            with pytest.raises(openai.APIStatusError, match=cause) as raised:
                ask(client, **fields)
            assert raised.value.status_code == status
        raw = http.client.HTTPConnection("127.0.0.1", client.base_url.port)
        headers = {"Content-Length": str(1 << 30), "Content-Type": "application/json"}
        raw.request("POST", "/v1/chat/completions", headers=headers)
        assert raw.getresponse().status == 413
        chunked = iter([b" " * (1 << 20), b" "])
        for body, path, code in [
            (chunked, "chat/completions", "too_large"),
            (b"", "", "not_found"),
        ]:
            raw = http.client.HTTPConnection("127.0.0.1", client.base_url.port)
            raw.request("POST", f"/v1/{path}", body, {"Content-Type": "application/json"})
            assert json.load(raw.getresponse())["error"]["code"] == code
        assert ask(client, max_tokens=1).usage.completion_tokens == 1


def test_a_key_is_checked_and_is_needed_off_the_loopback(monkeypatch):
    with served("kuhn", key="secret") as client:
        assert ask(client, max_tokens=1).choices
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="secreT").models.list()
    monkeypatch.delenv("MAGE_API_KEY", raising=False)
    assert "needs a key" in mage("serve-agent", "kuhn", "--http=0.0.0.0:0", code=2)
