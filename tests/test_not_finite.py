"""A model that samples NaN or infinity: an error at inference, and no score in training."""

import pytest
import torch
from support import SHORT, card, history, parent_of, solver_arguments, train

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.base.layout import saved_steps
from stillhouse.engine.experiment import Experiment
from stillhouse.pipelines.latent_space import LatentSpace

BAD = pytest.mark.parametrize("bad", [torch.nan, torch.inf])


def spoil(module, bad):
    for parameter in module.parameters():
        parameter.data.fill_(bad)


@pytest.fixture
def load(request, finished):
    def pipeline(solver):
        parent = request.getfixturevalue(parent_of(solver))
        return stillhouse.load(finished(*solver_arguments(solver, parent)))

    return pipeline


@BAD
@pytest.mark.parametrize("solver", ["flow", "self_forcing", "musicgen", "tts"])
def test_generating_is_an_error(solver, bad, load):
    pipe = load(solver)
    spoil(pipe.model, bad)
    with pytest.raises(UserError, match="not finite"):
        pipe.generate("7")
    if solver == "self_forcing":
        with pytest.raises(UserError, match="not finite"):
            next(pipe.stream("7"))


def test_no_clamp_hides_infinity(teacher):
    pipe = stillhouse.load(teacher)
    pipe.model.register_forward_hook(lambda _, __, velocity: velocity + torch.inf)
    with pytest.raises(UserError, match="not finite"):
        pipe.generate("7", steps=1, guidance=1)


@BAD
@pytest.mark.parametrize("part", ["encoder", "decoder", "band"])
def test_reconstructing_is_an_error(part, bad, codec, load):
    pipe = load("diffusion") if part == "band" else stillhouse.load(codec)
    module = pipe.bands[0][0] if part == "band" else getattr(pipe.codec, part)
    module.register_forward_hook(lambda _, __, output: output + bad, prepend=True)
    with pytest.raises(UserError, match="not finite"):
        pipe.decode(pipe.encode(torch.zeros(1, 1, 800)))


def test_infinite_samples_never_win_though_a_clamp_would_hide_them(monkeypatch, caplog):
    decode, evaluate = LatentSpace.decode, Experiment._evaluate

    def spoiled(self, name):
        with monkeypatch.context() as patch:
            if (name, self.step) == ("valid", 20):
                patch.setattr(LatentSpace, "decode", lambda space, x: decode(space, x / 0))
            return evaluate(self, name)

    monkeypatch.setattr(Experiment, "_evaluate", spoiled)
    run = train(*SHORT)
    assert set(history(run)[1]["valid"].values()) == {None} and card(run)["step"] == 10
    assert "`valid` made samples that are not finite" in caplog.text


@pytest.mark.slow_except(args=["compression"])
def test_a_run_outlives_its_samples(args, monkeypatch, caplog):
    evaluate = Experiment._evaluate

    def spoiled(self, name):
        if name == "evaluate":
            spoil(self.trained_model.module, torch.nan)
        return evaluate(self, name)

    monkeypatch.setattr(Experiment, "_evaluate", spoiled)
    run = train(*args, "optim.epochs=1", "optim.updates_per_epoch=3")
    own = {k: v for k, v in history(run)[-1]["evaluate"].items() if "/" not in k and k != "kbps"}
    assert set(own.values()) == {None} and saved_steps(run) == [3] and (run / ".done").exists()
    assert "`generate` made samples that are not finite" in caplog.text
