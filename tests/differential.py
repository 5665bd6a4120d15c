"""Holds mage's prompts and answers to transformers', over many templates and tokenizer layouts.

differential.py PATH_TO_MAGE. Needs transformers and jinja2, and no PyTorch.
"""

import itertools
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer

MAGE = Path(sys.argv[1]).resolve()
RULES = "Pick  a door, café <tool> 12."
ACTIONS = ["left", "go right"]
MARKS = ["<unk>", "<s>", "</s>", "<|start|>", "<|end|>"]
TURN = "<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n"
OPEN = "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"


def each(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


TEMPLATES = {
    "chatml": each(TURN) + OPEN,
    "crlf": (each("\n" + TURN) + "\n" + OPEN).replace("\n", "\r\n"),
    "blocks": "  {% for m in messages %}\n" + TURN + "  {% endfor %}\n" + OPEN + "\n",
    "inst": "{{ bos_token }}[INST] " + each("{{ m['content'] | trim + ' ' }}") + "[/INST]",
    "plain": each("{{ m.role | capitalize }}: {{ m.content.strip() }}\n\n") + "Assistant:",
    "named": "{{ unk_token }}{{ pad_token }}{{ absent }}" + each(TURN + "{{ eos_token }}") + OPEN,
    "unused": "{{ tools is none }}{{ documents }}{% if tools %}No{% endif %}" + each(TURN) + OPEN,
    "generation": each("{%- generation -%}" + TURN + "{% endgeneration %}") + OPEN,
    "json": "{{ {'b': 0.5, 'a': [1, none, 'é<']} | tojson }}{{ [[], {}] | tojson(indent=2) }}"
    + each("{{ m | list | tojson }}" + TURN) + OPEN,
    "methods": each("{{ m.content.replace('door', 'gate').split('|')[0].rstrip('.') }}\n") + OPEN,
    "loops": "{% set ns = namespace(n=0) %}{% for m in messages[::-1] %}{% set ns.n = ns.n + 1 %}"
    + "{% if loop.first %}{% break %}{% endif %}{% endfor %}{{ ns.n }}" + each(TURN) + OPEN,
    "macro": "{% macro turn(m) %}" + TURN + "{% endmacro %}" + each("{{ turn(m) }}") + OPEN,
    "date": "{{ strftime_now('%Y') | length }}" + each(TURN) + OPEN,
    "switch": each(TURN) + OPEN + "{% if not enable_thinking %}<think>\n\n</think>\n\n{% endif %}",
}  # fmt: skip


def byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return trained(tokenizer, MARKS, pre_tokenizers.ByteLevel.alphabet())


def sentencepiece(legacy):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    bytes_ = [f"<0x{byte:02X}>" for byte in range(256)]
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    file = trained(tokenizer, MARKS + bytes_, [])
    file["added_tokens"] = file["added_tokens"][: len(MARKS)]
    file["pre_tokenizer"]["split"] = False
    if legacy:
        spaces = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        file |= {"pre_tokenizer": None, "normalizer": json.loads(spaces.__getstate__())}
    return file


def trained(tokenizer, specials, alphabet):
    trainer = trainers.BpeTrainer(
        vocab_size=360, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([RULES, "user assistant Options: left, go right"], trainer)
    return json.loads(tokenizer.to_str())


def layouts():
    """Each one's files, beside the settings that they all have."""
    size = len(byte_level()["model"]["vocab"])
    tool = {"content": "<tool>", "special": False, "lstrip": True, "normalized": False}
    llama = {"tokenizer_class": "LlamaTokenizer"}
    stripping = byte_level()
    stripping["added_tokens"][-1]["rstrip"] = True
    return {
        "bytes": (byte_level(), {}, {}),
        "stripping": (stripping, {}, {}),
        "added in config": (byte_level(), {"added_tokens_decoder": {size: tool}}, {}),
        "added in old file": (byte_level(), {}, {"added_tokens.json": {"<tool>": size}}),
        "special in old file": (
            byte_level(),
            {},
            {"special_tokens_map.json": {"pad_token": "<p>"}},
        ),
        "metaspace": (sentencepiece(False), {}, {}),
        "prepending": (sentencepiece(True), {}, {}),
        "llama": (sentencepiece(True), llama | {"legacy": False}, {}),
        "llama legacy": (sentencepiece(True), llama | {"legacy": True}, {}),
        "llama no space": (sentencepiece(False), llama | {"add_prefix_space": False}, {}),
    }


def mage(*words, **settings):
    flags = [f"--set={key.replace('__', '.')}={json.dumps(v)}" for key, v in settings.items()]
    return subprocess.run([MAGE, *map(str, words), *flags], capture_output=True, text=True)


def differences(folder, work, system, lead):
    """What mage does differently with `folder`."""
    transcript = work / "t.jsonl"
    transcript.unlink(missing_ok=True)
    ran = mage(
        *("eval", "process", "--backend", "cpu", "--tasks", 6, "--transcripts", transcript),
        policy__model=str(folder),
        policy__action_lead=lead,
        env__command=[sys.executable, str(work / "env.py")],
        meta__episodes=1,
        prompt__system=system,
        prompt__max_tokens=900,
        eval__temperature=1000,
    )
    if ran.returncode:
        yield ran.stderr.strip().splitlines()[-1]
        return
    tokenizer = AutoTokenizer.from_pretrained(folder)
    turns = [json.loads(line)["turns"][0] for line in transcript.read_text().splitlines()]
    messages = [{"role": "system", "content": system}] * bool(system)
    messages.append({"role": "user", "content": turns[0]["prompt"]})
    text = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, enable_thinking=False, tokenize=False
    )
    prompt = tokenizer.encode(text, add_special_tokens=False)
    if turns[0]["prompt_ids"] != prompt:
        yield f"the prompt is {turns[0]['prompt_ids']}, and not {prompt}"
    for turn in turns:
        whole = tokenizer.encode(text + lead + turn["action"], add_special_tokens=False)
        # Where the answer merges with the template's end, there is nothing to compare it with.
        if whole[: len(prompt)] == prompt and turn["response_ids"][:-1] != whole[len(prompt) :]:
            yield f"{turn['action']} is {turn['response_ids']}, and not {whole[len(prompt) :]}"


def main(work):
    (work / "env.py").write_text(f"""from mage_bridge import *
class Doors:
    def reset(self, request): return Opening({RULES!r}, "Two doors.", {ACTIONS})
    def step(self, action): return Step("", done=True)
serve(Doors)
""")
    quick = {"warm_start__steps": 0, "train__updates": 0, "eval__tasks": 0}
    mage("train", "--out", work / "run", policy__tiny__vocabulary=1000, **quick).check_returncode()
    mage("export", work / "run", "--out", work / "base").check_returncode()
    failures, cases = 0, list(itertools.product(layouts().items(), TEMPLATES.items()))
    for number, ((layout, (file, config, more)), (name, template)) in enumerate(cases):
        folder = shutil.copytree(work / "base", work / str(number))
        named = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
        config = {"tokenizer_class": "PreTrainedTokenizerFast", **named, **config}
        if number % 2:
            config["chat_template"] = template
        else:
            (folder / "chat_template.jinja").write_bytes(template.encode())
        for path, value in {
            "tokenizer.json": file,
            "tokenizer_config.json": config,
            **more,
        }.items():
            (folder / path).write_text(json.dumps(value))
        system, lead = "Be brief." * (number % 3 == 0), "Answer: " * (number % 5 < 2)
        for difference in list(differences(folder, work, system, lead))[:1]:
            failures += 1
            print(f"{layout}, {name}: {difference}")
    print(f"{len(cases) - failures} of {len(cases)} folders agree")
    return failures


with tempfile.TemporaryDirectory() as temporary:
    sys.exit(main(Path(temporary)) > 0)
