"""mage_rl, as a notebook uses it."""

import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from conftest import QUICK, mage

import mage_rl
from mage_rl import Opening, Step

DOORS = ["red", "green", "blue"]


class Doors:
    def reset(self, request):
        self.prize = request.task_rng().choice(DOORS)
        return Opening("One door pays.", "Which door?", DOORS)

    def step(self, action):
        won = action == self.prize
        metrics = {"right door?": won}
        return Step(f"It was {self.prize}.", won, True, valid=action in DOORS, metrics=metrics)


def train(env=Doors, more=(), **named):
    return mage_rl.train(env, settings={**QUICK, **dict(more)}, backend="cpu", **named)


def weights(run):
    return sorted(run.path.glob("checkpoints/*6/weights.safetensors"))[-1].read_bytes()


def test_a_run_gives_its_figures_its_report_and_its_agent(capsys):
    heard = []
    run = train(on_update=heard.append)
    assert run.path == Path("runs/doors").absolute() and not run.interrupted
    assert "training" in capsys.readouterr().err
    assert [metrics["update"] for metrics in heard] == [1, 2, 3, 4, 5, 6]
    assert run.metrics.loc[3, "validation/reward_3"] == heard[2]["validation/reward_3"]
    assert list(run.metrics["validation/reward_3"].dropna().index) == [0, 3, 6]

    results = run.results.set_index(["agent", "episode"])
    assert set(run.results.agent) == {"trained", "shuffled", "blank", "start"}
    assert np.allclose(results.reward, results["env/right door?"]) and run.verdict["finding"]
    assert mage_rl.evaluate(run).reward.tolist() == results.reward["trained"].tolist()
    assert set(run.transcripts.action.dropna()) <= set(DOORS) and len(run.transcripts) > 20

    page = run._repr_html_()
    assert page.startswith("<iframe sandbox") and page.count("<") == 2 and "doors" in page
    with run.agent() as agent:
        assert agent.start(Opening("One door pays.", "Which door?", DOORS)) in DOORS
        agent.step(Step("It was red.", 0, done=True))
    assert "only the program that defines `Doors`" in mage("eval", run.path, code=2)


def test_an_interrupted_run_resumes_to_the_same_weights():
    def interrupt(metrics):
        if metrics["update"] == 3:
            os.kill(os.getpid(), signal.SIGINT)

    handler = signal.getsignal(signal.SIGINT)
    stopped = train(out="stopped", on_update=interrupt)
    assert stopped.interrupted and stopped.results.empty and stopped.metrics.index[-1] in (3, 4)
    assert signal.getsignal(signal.SIGINT) is handler
    with pytest.raises(mage_rl.BadInput, match="only the program that defines `Doors`"):
        mage_rl.Run("stopped").resume()
    resumed = mage_rl.Run("stopped", env=Doors).resume(backend="cpu")
    assert weights(resumed) == weights(train(out="whole")) and not resumed.results.empty


def test_a_callback_that_fails_stops_the_run_at_its_update():
    with pytest.raises(ZeroDivisionError):
        train(out="run", on_update=lambda metrics: 1 / (metrics["update"] - 3))
    assert mage_rl.Run("run").metrics.index[-1] == 3


def test_functions_in_python_train_as_the_built_in_parts_do():
    def advantage(group):
        return group.score - group.score.mean()

    def objective(turn):
        loss = -turn.advantage * np.exp(turn.logprobs - turn.old)
        return loss, loss

    plain = {"advantage": {"episode": 1, "step": 0, "normalise": False}, "train.updates": 1}
    built_in = train(more=plain, out="built-in")
    own = train(more=plain, out="own", advantage=advantage, objective=objective)
    flipped = train(more=plain, out="flipped", advantage=lambda group: -advantage(group))
    norms = [run.metrics.loc[1, "train/grad_norm"] for run in (built_in, own, flipped)]
    assert norms[1] == pytest.approx(norms[0], rel=1e-4) != norms[2]
    assert own.config["parts"]["objective"] == "objective"


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ({"advantage": lambda group: group.score[1:]}, "advantages, and got an array of shape"),
        ({"objective": lambda turn: (turn.old, turn.old * np.nan)}, "not all finite"),
        ({"objective": lambda turn: turn.missing}, "AttributeError"),
    ],
)
def test_a_part_that_fails_is_the_cause(part, cause):
    with pytest.raises(mage_rl.Error, match=cause) as raised:
        train(**part)
    assert raised.value.__cause__ is not None


def test_errors_carry_mages_message_and_the_traceback():
    class Broken(Doors):
        def step(self, action):
            return {}["the key"]

    with pytest.raises(mage_rl.Error, match=r"(?s)reported an error.*in step.*the key") as raised:
        train(Broken)
    assert isinstance(raised.value.__cause__, KeyError)
    with pytest.raises(mage_rl.BadInput, match=r"train\.updates"):
        train(more={"train.updaets": 3})
    with pytest.raises(TypeError, match="a class or a function"):
        train(Doors())
    with pytest.raises(mage_rl.BadInput, match="nowhere"):
        mage_rl.Run("nowhere")


def test_a_class_of_gymnasiums_needs_no_wrapper():
    class Coin(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.side = int(self.np_random.integers(2))
            return 0, {}

        def step(self, action):
            return self.side, action == self.side, True, False, {}

    acted = train(Coin).transcripts.dropna(subset="action")
    assert set(acted.action) == {"0", "1"} and set(acted.reward) == {0, 1}


def test_a_run_is_tested_elsewhere_and_variants_are_compared():
    run = train("bandit", more={"meta.episodes": 2})
    elsewhere = mage_rl.evaluate(run, env=Doors, tasks=5)
    assert set(elsewhere.agent) == {"trained", "shuffled", "blank", "start"}
    assert set(mage_rl.evaluate(env=Doors, tasks=5).agent) == {"start"}

    variants = {"mage": {}, "none": {"meta.memory": "none"}}
    table = mage_rl.compare(variants, env=Doors, seeds=[0, 1], settings=QUICK, backend="cpu")
    last = table[table.episode == 3].set_index("variant")
    assert last.seeds.tolist() == [2, 2] and last.blank.isna().tolist() == [False, True]


def test_weights_and_biases_gets_every_update(monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    with wandb.init(mode="offline", dir=os.getcwd()) as tracked:
        run = train(on_update=mage_rl.to_wandb)
        assert tracked.step == 7
        assert tracked.summary["train/grad_norm"] == run.metrics.loc[6, "train/grad_norm"]
        train(on_update=mage_rl.to_wandb, seed=1)
        second = mage_rl._trackers._beside.pop("wandb")
        assert second.id != tracked.id and second.step == tracked.step == 7
        second.finish()


def test_mlflow_gets_every_update(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    with mlflow.start_run() as tracked:
        run = train(on_update=mage_rl.to_mlflow)
        train(on_update=mage_rl.to_mlflow, seed=1)
    assert len(mlflow.search_runs()) == 2
    history = mlflow.MlflowClient().get_metric_history(tracked.info.run_id, "env/right door_")
    logged = sorted((point.step, point.value) for point in history)
    assert logged == list(run.metrics["env/right door?"].dropna().items())
