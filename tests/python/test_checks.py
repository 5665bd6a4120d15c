"""What mage_rl refuses to score, and what it tells apart."""

import asyncio
import math
import random

import pytest
from conftest import QUICK
from test_api import DOORS, Doors, train

import mage_rl
from mage_rl import Opening, Step


class Lucky(Doors):
    def reset(self, request):
        opening = super().reset(request)
        self.prize = random.choice(DOORS)
        return opening


class Shared(Doors):
    def reset(self, request):
        Shared.prize = request.task_rng().choice(DOORS)
        return Opening("One door pays.", "Which door?", DOORS)


ONLY = Doors()


@pytest.mark.parametrize(
    ("env", "cause"),
    [(Lucky, "global generator"), (Shared, "share an object"), (lambda: ONLY, "the same `Doors`")],
)
def test_state_from_outside_an_episode_is_named_and_not_scored(env, cause):
    with pytest.raises(mage_rl.BadInput, match=cause):
        train(env)
    with pytest.raises(mage_rl.BadInput, match=cause):
        mage_rl.evaluate(env=env, tasks=4)
    with pytest.raises(mage_rl.Error):
        mage_rl.check(env)


def test_the_check_passes_a_sound_class_and_can_be_skipped():
    mage_rl.check(Doors)
    assert not train(Lucky, check=False).results.empty


def test_one_bad_reply_costs_one_fault():
    bad = []

    class Flaky(Doors):
        def step(self, action):
            return bad.pop() if bad else super().step(action)

    def spoil(metrics):
        if metrics["update"] == 1:
            bad.append(Step("?" * (5 << 20)))
        if metrics["update"] == 3:
            bad.append(Step("?", math.nan, True))
        if metrics["update"] == 5:
            bad.append(Step(7, 0, True))

    figures = train(Flaky, {"eval.every": 0}, on_update=spoil).metrics
    assert figures.filter(like="faults").sum().sum() == 3 and not bad


def test_async_steps_train_as_plain_ones_do_even_under_a_running_loop():
    class Waiting(Doors):
        async def step(self, action):
            await asyncio.sleep(0)
            return super().step(action)

    async def cell():
        return train(Waiting)

    assert asyncio.run(cell()).results.equals(train().results)


def test_classes_are_told_apart_by_how_they_play():
    def named(name, rules):
        def reset(self, request):
            return Opening(rules, Doors.reset(self, request).observation, DOORS)

        return type(name, (Doors,), {"reset": reset})

    run = train(named("Task", "One door pays."), out="run")
    twin, namesake = named("Twin", "One door pays."), named("Task", "Pick a door.")
    assert set(mage_rl.evaluate(run, env=twin).agent) == {"trained"}
    assert "blank" in set(mage_rl.evaluate(run, env=namesake).agent)
    with pytest.raises(mage_rl.BadInput, match="has changed"):
        mage_rl.Run("run", env=namesake).resume({"train.updates": 7})
    assert mage_rl.Run("run", env=twin).resume({"train.updates": 7}).metrics.index[-1] == 7


def test_a_function_that_the_method_would_ignore_is_refused():
    with pytest.raises(mage_rl.BadInput, match="never use your objective"):
        train(more={"train.method": "sac-glam"}, objective=lambda turn: (turn.old, turn.old))


def test_a_gain_from_fewer_cut_answers_says_so():
    class Brief:
        def reset(self, request):
            is_long = request.episode_rng().random() < 0.7
            answer = "well now let me think about that for a while" if is_long else "yes"
            return Opening("Be brief.", "Speak.", teacher=answer)

        def step(self, action):
            return Step("", action.strip() == "yes", done=True)

    settings = {
        "meta": {"episodes": 1, "memory": "none"},
        "warm_start": {"teacher": True, "noise": 0, "steps": 60},
        "policy.action_tokens": 5,
        "train.updates": 20,
        "eval": {"every": 0, "tasks": 50},
    }
    run = mage_rl.train(Brief, settings=settings, backend="cpu")
    assert "policy.action_tokens cut" in run.verdict["caveat"]


def test_splits_that_overlap_are_named(capsys):
    class Sums(Doors):
        def reset(self, request):
            super().reset(request)
            return Opening("Choose.", f"Room {request.task % 100}.", DOORS)

    mage_rl.check(Sums, settings=QUICK)
    assert "overlap" in capsys.readouterr().err
