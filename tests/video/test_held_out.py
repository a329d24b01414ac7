"""Runs on one's own clips: what is held out, its loss, its score, and runs that began without."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from clips import write_clip
from support import assert_same_run, card, folder_of, history, train

from stillhouse.base.condition import Condition
from stillhouse.base.errors import UserError
from stillhouse.base.layout import saved_steps, step_folder
from stillhouse.base.rng import Rng
from stillhouse.builders import clip_scores
from stillhouse.builders.datasets import get_datasets
from stillhouse.builders.denoiser_context import DenoiserContext
from stillhouse.builders.solvers import assemble
from stillhouse.cli import app
from stillhouse.config.compose import compose
from stillhouse.engine.stream import Stream
from stillhouse.engine.world import World
from stillhouse.launch.evaluation import evaluate
from stillhouse.launch.reconcile import check_finished
from stillhouse.metrics.denoising import FLOW_LEVELS, denoising_loss
from stillhouse.sampling.generator import Generator
from stillhouse.sampling.samplers import FewStepSampler, FlowSampler

BRIEF = ["dset=videos", "recipe=none", "optim.epochs=2", "optim.updates_per_epoch=2", "device=cpu"]
BRIEF += ["dataset.batch_size=2", "dataset.generate.num_samples=1", "generate.every=null"]
BRIEF += ["logging.every=1", "logging.log_tensorboard=false", "optim.lr=1e-2"]
SMALL = ["model=wan/micro", "model.patch=2", "model.depth=1", "sampler.steps=2"]


def write_rows(path, count):
    """FastVideo's rows, each with its number as its text."""
    rows = []
    for n in range(count):
        latent = np.random.default_rng(n).normal(0, 0.3, (3, 4, 4, 4))
        rows.append({"caption": str(n)})
        for name, x in {"vae_latent": latent, "text_embedding": np.full((1, 4), n + 1)}.items():
            cells = {"bytes": x.astype("f").tobytes(), "shape": x.shape, "dtype": "float32"}
            rows[-1] |= {f"{name}_{part}": cell for part, cell in cells.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=4)
    return path


@pytest.fixture(scope="module")
def data(shared):
    path = shared("30 rows.parquet", lambda path: write_rows(path, 30))
    return [*BRIEF, f"datasource.train={path}"]


@pytest.fixture(scope="module")
def tuned(finished, data):
    return finished(*data, *SMALL)


def numbers(examples):
    return set(map(int, examples.captions(list(range(len(examples))))))


def splits(*argv):
    return get_datasets(compose(argv).cfg)


@pytest.mark.parametrize(("count", "held"), [(8, 2), (30, 3), (700, 64)])
def test_training_sees_every_clip_but_the_held_out_ones(tmp_path, count, held):
    argv = [*BRIEF, f"datasource.train={write_rows(tmp_path / 'a.parquet', count)}"]
    datasets = splits(*argv)
    stream = Stream(datasets["train"], 2, 0, World())
    texts = (next(stream)[0].cond["text"][:, 0, 0] for _ in range(count))
    seen = {int(value) - 1 for text in texts for value in text}
    assert len(apart := numbers(datasets["evaluate"])) == held
    assert seen == set(range(count)) - apart and numbers(datasets["valid"]) <= apart
    assert numbers(splits(*argv, "solver=dmd", "seed=5")["evaluate"]) == apart
    assert len(splits(*argv, "score.held_out=false")["train"]) == count


def test_a_split_that_is_named_takes_no_clip_from_training(data, tmp_path):
    other = write_rows(tmp_path / "other.parquet", 5)
    assert len(splits(*data, f"datasource.valid={other}")["train"]) == 30
    sizes = {k: len(v) for k, v in splits(*data, f"datasource.evaluate={other}").items()}
    assert (sizes["train"], sizes["valid"], sizes["evaluate"]) == (27, 3, 5)


@pytest.mark.parametrize(
    ("sampler", "levels"),
    [(FlowSampler("euler", 9, 3, 5), FLOW_LEVELS), (FewStepSampler("ode", (1, 0.4)), (1, 0.4))],
)
def test_the_loss_of_the_best_velocity_for_gaussian_data_has_its_closed_form(sampler, levels):
    def best(x, sigma, cond):
        s = sigma[:, None]
        return (2 * s - 1) / (s**2 + (1 - s) ** 2) * x

    generator, rng = Generator(best, sampler, (50_000,)), Rng(0, rows=range(2))
    loss = denoising_loss(generator, torch.randn(2, 50_000), Condition(2), rng)
    expected = np.mean([1 / (s**2 + (1 - s) ** 2) for s in levels])
    assert loss.tolist() == pytest.approx([expected] * 2, rel=0.02)


@pytest.mark.slow_except(solver=["flow", "ode_init"])
@pytest.mark.parametrize("solver", ["flow", "dmd", "consistency", "ode_init", "self_forcing"])
def test_a_run_has_a_loss_and_a_score_that_choose_its_checkpoint(solver, data, tuned, finished):
    own = {
        "ode_init": ["causal.chunk_size=2", "ode_init.teacher_steps=2", "ode_init.batch_size=9"],
        "self_forcing": ["causal.chunk_size=2", "student=null"],
    }.get(solver, [])
    run = tuned
    if solver != "flow":
        run = finished(*data, f"solver={solver}", f"teacher={tuned}", *own)
    name = "loss" if solver == "flow" else "fd"
    assert all(e["valid"]["loss"] > 0 and e["valid"]["fd"] > 0 for e in history(run))
    assert card(run)["step"] == min(history(run), key=lambda e: e["valid"][name])["train"]["step"]
    assert f"3 held-out clips give the loss. Each score generates 3 clips. The lowest {name}" in (
        (run / "solver.log.0").read_text()
    )
    scores = evaluate(str(run), [], None).evaluation.scores
    assert scores == pytest.approx(history(run)[-1]["evaluate"], rel=1e-5)


def test_the_last_step_is_rendered_although_an_earlier_one_is_best(data):
    run = train(*data, *SMALL, "optim.lr=3", "generate.every=1")
    assert card(run)["step"] == 2 and history(run)[-1]["generate"]["samples"] == "samples/step_2"
    assert saved_steps(run, "samples") == [2, 4]


def test_what_a_run_lacks_is_said_as_it_is_built(data, tuned, wan, tmp_path, caplog):
    def said(*argv):
        caplog.clear()
        solver = assemble(compose(argv).cfg, World(), "").solver
        return solver.best_by, caplog.text

    few, one = (write_rows(tmp_path / f"{n}.parquet", n) for n in (7, 1))
    best_by, text = said(*BRIEF, *SMALL, f"datasource.train={few}")
    assert best_by is None and "no held-out loss: 7 clips are too few" in text
    best_by, text = said(*BRIEF, *SMALL, f"datasource.train={one}")
    assert best_by is None and "There is no score" in text and "The last checkpoint" in text
    best_by, text = said(*data, *SMALL, data[-1].replace(".train", ".valid"))
    assert best_by is None and "the valid split's clips are trained on" in text
    (prompts := tmp_path / "prompts.txt").write_text("a cat\na dog\n")
    taught = [*BRIEF, "solver=dmd", f"teacher={wan}", f"datasource.train={prompts}"]
    best_by, text = said(*taught)
    assert best_by is None and "only prompts" in text and "no score either" in text
    assert said(*taught, "compare.against=teacher", "score.features=motion")[0] == "fd"


def test_large_clips_are_few_and_one_to_a_rank(tmp_path, monkeypatch):
    monkeypatch.setattr(clip_scores, "_LARGE_VALUES", 100)
    argv = [*BRIEF, *SMALL, f"datasource.train={write_rows(tmp_path / 'a.parquet', 200)}"]
    for more, count in (([], 8), (["score.max_clips=12"], 12)):
        ctx = DenoiserContext(compose([*argv, *more]).cfg, World(size=2), "")
        evaluator = ctx.evaluator
        sampled, held = evaluator.splits["evaluate"], evaluator.held_out["evaluate"]
        assert (len(sampled.examples), len(held.examples)) == (count, 20)
        assert sampled.batch_size == held.batch_size == 2


def test_a_run_that_began_before_holding_out_goes_on_with_all_its_clips(data, finished, caplog):
    whole = finished(*data, *SMALL, "score.held_out=false")
    run = shutil.copytree(whole, folder_of(*data, *SMALL))
    record = json.loads((run / "run.json").read_text())
    del record["config"]["score.held_out"], record["config"]["score.max_clips"]
    (run / "run.json").write_text(json.dumps(record))
    check_finished(compose([*data, *SMALL]), run)
    scores = evaluate(str(run), [], None).evaluation.scores
    assert "fd" in scores and "loss" not in scores and "with training clips" in caplog.text
    for _ in range(2):  # the first rewrites its record
        shutil.rmtree(step_folder(run, 4))
        (run / ".done").unlink()
        assert_same_run(train(*data, *SMALL), whole)
    assert "no held-out loss and no score" in caplog.text
    extended = train(*data, *SMALL, "optim.epochs=3", f"resume_from={run}")
    assert not history(extended)[-1]["valid"]


def test_data_that_has_changed_or_gone_is_not_scored_unsaid(tuned, tmp_path):
    grown = write_rows(tmp_path / "more ${x}.parquet", 31)
    with pytest.raises(UserError, match="the data: its content differs"):
        evaluate(str(tuned), [f"datasource.train={grown}", "dataset.evaluate.num_samples=2"], None)
    with pytest.raises(UserError, match=r"add datasource\.train=PATH"):
        evaluate(str(tuned), ["datasource.train=gone"], None)
    scores = evaluate(str(tuned), [f"datasource.evaluate={grown}"], None).evaluation.scores
    assert scores["reference/motion"] != history(tuned)[-1]["evaluate"]["reference/motion"]


@pytest.mark.slow
def test_two_sharded_ranks_score_as_one_does(data, tuned, train_on):
    ours = history(train_on(2, *data, *SMALL, "fsdp.use=true"))
    for entry, expected in zip(ours, history(tuned), strict=True):
        assert entry["valid"] == pytest.approx(expected["valid"], rel=1e-3)


@pytest.mark.slow
def test_the_loss_and_the_score_prefer_a_trained_model(text_encoder, tmp_path):
    for n in range(40):
        frames = np.zeros((6, 16, 16, 3), np.uint8)
        for t, frame in enumerate(frames):
            frame[:, (n + 2 * t + np.arange(4)) % 16, n % 3] = 255
        path = write_clip(tmp_path / "clips" / f"{n}.mp4", frames, 8)
        path.with_suffix(".txt").write_text(f"a {('red', 'green', 'blue')[n % 3]} bar")
    size = ["--size", "8", "--frames", "5"]
    app(
        ["prepare", "videos", str(path.parent), str(tmp_path / "data"), *size],
        standalone_mode=False,
    )
    argv = ["dset=videos", f"datasource.train={tmp_path / 'data'}", *SMALL[:2], "score_start=true"]
    argv += [f"model.text_encoder={text_encoder}", "optim.epochs=1", "optim.updates_per_epoch=300"]
    start, end = (entry["valid"] for entry in history(train(*argv)))
    assert end["loss"] < start["loss"] / 3 and end["fd"] < start["fd"] / 1.5
    assert end["flicker"] < start["flicker"] / 2
