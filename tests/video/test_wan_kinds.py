"""Each released kind of Wan trains, resumes, shards and exports."""

import contextlib
import shutil

import pytest
import torch
from support import assert_close_losses, assert_same_run, folder_of, train
from toys import exported_samples, picture
from wans import KINDS, arguments, assert_close, our_videos, stock_pipeline, stock_videos

from stillhouse.base.layout import step_folder
from stillhouse.cards.references import resolve
from stillhouse.cli import app
from stillhouse.exporting.folder import export

RUNS = {"full": ["flow"], "lora": ["flow", "lora.rank=2"], "dmd": ["dmd"]}
QUICK = {("wan21-i2v", "lora")}


def resumed(whole, argv, run):
    """Take a finished run back to its first epoch, in this test's folder, and train it on."""
    folder = shutil.copytree(whole, folder_of(*argv))
    shutil.rmtree(step_folder(folder, 4))
    (folder / ".done").unlink()
    return run(*argv)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        pytest.param(kind, name, marks=[pytest.mark.slow] * ((kind, name) not in QUICK))
        for kind in KINDS
        for name in RUNS
    ],
)
def test_it_trains_resumes_and_exports(release, encoded, finished, tmp_path, kind, name):
    solver, *more = RUNS[name]
    whole = finished(*(argv := arguments(solver, release(kind), encoded(kind), *more)))
    assert_same_run(resumed(whole, argv, train), whole)
    before = dict(resolve(release(kind)).tensors())
    assert any(not tensor.equal(before[key]) for key, tensor in resolve(whole).tensors())
    assert_close(*exported_samples(whole, tmp_path / "out"))


@pytest.mark.slow
def test_an_exported_ti2v_takes_a_picture_in_diffusers(release, encoded, tmp_path):
    run = train(*arguments("flow", release("wan22-ti2v"), encoded("wan22-ti2v"), "sampler.steps=4"))
    export(resolve(run), tmp_path / "out")
    theirs = stock_videos(stock_pipeline(tmp_path / "out", image=True), image=picture())
    assert_close(our_videos(run, image=picture()), theirs)


@pytest.mark.parametrize("pipeline", ["WanPipeline", "WanImageToVideoPipeline"])
def test_the_readme_of_ti2v_makes_either_pipeline_and_rounds_no_layer(release, tmp_path, pipeline):
    export(resolve(release("wan22-ti2v")), out := tmp_path / "out")
    code = (out / "README.md").read_text().split("```python")[1].split("videos = ")[0]
    code = code.replace("torch.float32", "torch.bfloat16")
    with contextlib.chdir(out):
        exec(code.replace("import WanPipeline", f"import {pipeline}"), found := {})
    pipe, network = found["pipe"], found["pipe"].transformer
    assert type(pipe).__name__ == pipeline and pipe.config.expand_timesteps
    assert network.proj_out.weight.dtype == torch.bfloat16
    assert network.scale_shift_table.dtype == network.rope.freqs_cos.dtype == torch.float32


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("kind", KINDS)
def test_two_sharded_ranks_train_as_one_process(release, encoded, finished, train_on, kind, name):
    solver, *more = RUNS[name]
    argv = arguments(solver, release(kind), encoded(kind), *more)
    sharded = train_on(2, *argv, "fsdp.use=true")
    assert_close_losses(sharded, finished(*argv), rtol=1e-3)
    whole = sharded.rename(sharded.with_name("whole"))
    assert_same_run(resumed(whole, argv, lambda *a: train_on(2, *a, "fsdp.use=true")), whole)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_two_ranks_that_share_each_clip_train_as_one(release, encoded, finished, train_on, kind):
    argv = arguments("dmd", release(kind), encoded(kind))
    shared = train_on(2, *argv, "parallel.sequence=2", "fsdp.use=true")
    assert_close_losses(shared, finished(*argv), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wan22-i2v", "wan22-ti2v"])
def test_sharded_ranks_distil_on_buckets_as_one_process(release, clips, tmp_path, train_on, kind):
    """A bucket of three clips leaves a rank without a sample in some micro-batches."""
    prepare = ["prepare", "videos", clips, tmp_path / "data", "--encode", release(kind)]
    app(list(map(str, [*prepare, "--buckets", "--size=96", "--frames=5"])), standalone_mode=False)
    argv = arguments("dmd", release(kind), tmp_path / "data", "dataset.batch_size=4")
    alone = train(*argv).rename(tmp_path / "alone")
    sharded = train_on(2, *argv, "fsdp.use=true", "optim.accumulate=2")
    assert_close_losses(sharded, alone, rtol=1e-3)


@pytest.mark.slow
def test_sharded_ranks_that_need_different_experts_run_both(release, encoded, finished, train_on):
    """Consistency distillation draws each sample's level with no regard to the boundary."""
    argv = arguments("flow", "", encoded("wan22-t2v"), "recipe=none", "compare.teacher_steps=2")
    argv = ["solver=consistency", f"teacher={release('wan22-t2v')}", *argv[4:]]
    argv += ["consistency.shift=7"]
    assert_close_losses(train_on(2, *argv, "fsdp.use=true"), finished(*argv), rtol=1e-3)
