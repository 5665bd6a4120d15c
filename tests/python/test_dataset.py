"""A file of prompts with a reward function, from Python and from a TOML file."""

import json
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT, mage

import mage_rl

MODEL = ROOT / "mage-policy/tests/fixtures/qwen2"
QUICK = {
    "train": {"updates": 2, "tasks": 3, "group": 4},
    "eval": {"validation_tasks": 2, "tasks": 3},
    "policy.action_tokens": 5,
    "prompt.max_tokens": 200,
}
ROWS = [{"prompt": f"What is {n} and {n}?", "answer": 2 * n} for n in range(40)]


def length(completion, answer):
    return len(completion) + answer


def write(rows, name="data.jsonl", encoding="utf-8", end="\n"):
    Path(name).write_bytes("".join(json.dumps(row) + end for row in rows).encode(encoding))
    return name


def train(dataset, reward, **named):
    settings = {**QUICK, **named.pop("settings", {})}
    return mage_rl.train(dataset=dataset, reward=reward, model=MODEL, settings=settings, **named)


def weights(folder):
    return sorted(Path(folder).glob("checkpoints/*2/weights.safetensors"))[-1].read_bytes()


def prompts(dataset, split):
    return [row.columns["prompt"] for row in dataset.splits[split]]


def test_a_file_a_frame_a_batch_function_and_a_toml_file_all_train_alike():
    sizes = []

    async def batched(completions, answer, **_):
        sizes.append(len(completions))
        return list(map(length, completions, answer))

    run = train(write(ROWS, encoding="utf-8-sig", end="\r\n\r\n"), length)
    assert (
        run.metrics.filter(like="grad_norm").max().item() > 0
        and run.config["meta"]["episodes"] == 1
    )
    assert set(run.transcripts.prompt) <= {row["prompt"] for row in ROWS}
    assert weights(train(pd.DataFrame(ROWS), batched)) == weights(run)
    assert max(sizes) > 1

    Path("job").mkdir()
    Path("job/score.py").write_text("def size(completion, answer): return len(completion) + answer")
    Path("job/job.toml").write_text(
        'env = { name = "dataset", data = "../data.jsonl", reward = "score.py:size" }'
    )
    filed = mage_rl.train("job/job.toml", model=MODEL, settings=QUICK)
    assert weights(filed) == weights(run)
    resume = ["train", "--resume", filed.path, "--set=train.updates=3"]
    for file, added in [("job/score.py", " + 1"), ("data.jsonl", '{"prompt": "So?", "answer": 0}')]:
        before = Path(file).read_bytes()
        Path(file).write_bytes(before + added.encode())
        assert Path(file).name in mage(*resume, code=2)
        Path(file).write_bytes(before)


def test_a_chat_reaches_the_model_as_its_template_gives_it():
    from transformers import AutoTokenizer

    def chat(n):
        roles = ["system", "user", "assistant", "user"]
        return [{"role": role, "content": f"{role} {n}"} for role in roles]

    heard = []

    def reward(prompts, completions):
        heard.extend(zip(prompts, completions, strict=True))
        return [len(completion[0]["content"]) for completion in completions]

    run = train([{"prompt": chat(n)} for n in range(12)], reward)
    assert heard[-1][0][0]["role"] == "system" and heard[-1][1][0]["role"] == "assistant"
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    expected = [
        tokenizer.apply_chat_template(chat(n), add_generation_prompt=True, enable_thinking=False)
        for n in range(12)
    ]
    lines = next(run.path.glob("transcripts/*")).read_text().splitlines()
    for turn in (json.loads(line)["turns"][0] for line in lines):
        assert turn["prompt_ids"] in [own["input_ids"] for own in expected]


def test_no_prompt_is_in_two_splits_and_named_splits_hold():
    repeated = [*ROWS, *({**row, "prompt": f" {row['prompt']}\n"} for row in ROWS)]
    dataset = mage_rl.Dataset(repeated, length)
    splits = [{text.strip() for text in prompts(dataset, name)} for name in dataset.splits]
    assert all(splits) and sum(map(len, splits)) == len(set.union(*splits)) == 40
    grown = mage_rl.Dataset([*ROWS, *({**ROWS[0], "prompt": str(n)} for n in range(900))], length)
    assert all(
        few <= set(prompts(grown, name)) for few, name in zip(splits, dataset.splits, strict=True)
    )
    assert 60 < len(grown.splits["test"]) < 130
    assert all(mage_rl.Dataset(ROWS[n : n + 3], length).splits["test"] for n in range(37))
    backwards = mage_rl.Dataset(ROWS[::-1], length)
    assert set(prompts(backwards, "test")) == {text.strip() for text in prompts(dataset, "test")}

    named = mage_rl.Dataset([{**ROWS[0], "split": "test"}, *ROWS[1:]], length)
    assert prompts(named, "test") == [ROWS[0]["prompt"]] and prompts(named, "validation")


def test_a_rare_long_prompt_is_given_room():
    rows = [{"prompt": f"Say {n}.", "answer": 0} for n in range(3000)]
    write([*rows, {"prompt": "word " * 3000, "answer": 0}])
    Path("score.py").write_text("def reward(completion): return 0")
    shown = mage(
        "config",
        "dataset",
        "--fit",
        "--all",
        "--set=env.data=data.jsonl",
        "--set=env.reward=score.py",
    )
    assert int(shown.split("\nmax_tokens = ")[1].split()[0]) > 3000


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"prompt": "Hello", ', "not a JSON object"),
        ('{"question": "Hello"}', 'with a "prompt", and it has only question'),
        ('{"prompt": 3, "answer": 1}', "a text or a list of messages"),
        ('{"prompt": " ", "answer": 1}', "not empty"),
        ('{"prompt": [{"role": "assistant", "content": "Hi"}]}', "end with a user's message"),
        ('{"prompt": "Hello"}', 'no "answer"'),
        ('{"prompt": "Hello", "answer": 1, "split": "dev"}', "train, validation or test"),
        ('{"prompt": "What is 0 and 0?", "answer": 1, "split": "test"}', "line 1 in train"),
    ],
)
def test_a_bad_line_is_named(line, cause):
    write([{**row, "split": "train"} for row in ROWS])
    with open("data.jsonl", "a") as file:
        file.write(line)
    with pytest.raises(mage_rl.BadInput, match=f"data.jsonl, line 41: .*{cause}"):
        mage_rl.Dataset("data.jsonl", length)


def test_a_bad_reward_is_refused_with_its_cause():
    for reward, cause in [
        (lambda text: 0, "takes `text`, which is none of prompt, completion, answer"),
        (lambda answer: 0, "must take `completion`"),
        (lambda completion: None, "of the data set: the reward function gave None"),
        (lambda completions: [], "must give a list of as many numbers"),
    ]:
        with pytest.raises(mage_rl.BadInput, match=cause):
            train(ROWS, reward)
    with pytest.raises(mage_rl.BadInput, match="2 different prompts, and none is left"):
        train(ROWS[:2], length)
    files = [f"--set=env.data={write(ROWS, encoding='utf-16')}", "--set=env.reward=absent.py"]
    assert "absent.py is not a Python file" in mage("train", "dataset", *files, code=2)
    Path("absent.py").write_text("def reward(completion): return 0")
    assert "line 1: it is not UTF-8" in mage("train", "dataset", *files, code=2)
