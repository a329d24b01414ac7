"""Each released image family trains on buckets, and distils from prompts alone."""

import pytest
from PIL import Image
from stock_lora import command
from support import logged, train
from toys import exported_samples

import stillhouse
from stillhouse.base.errors import UserError

BRIEF = [
    *("dset=images", "device=cpu", "dataset.batch_size=2", "optim.max_updates=3"),
    *("logging.every=1", "dataset.generate.num_samples=1", "score.features=null"),
]
pytestmark = pytest.mark.slow


@pytest.fixture
def release(release, pipeline):
    return lambda kind: f"//pretrained/{(pipeline if kind == 'sd' else release)(kind)}"


@pytest.fixture
def mixed(tmp_path):
    (folder := tmp_path / "mixed").mkdir()
    for n, size in enumerate([(90, 30), (90, 30), (90, 30), (20, 80)]):
        Image.new("RGB", size, (60 * n, 90, 20)).save(folder / f"{n}.png")
        (folder / f"{n}.txt").write_text("a colour" + "!" * n)
    return folder


@pytest.mark.parametrize("kind", ["sd", "flux_dev", "sd3.5", "sdxl", "sana", "z_image"])
def test_a_family_takes_buckets_and_prompts_alone(kind, release, mixed, tmp_path):
    model, data, size = release(kind), tmp_path / "data", 64 if kind == "sd" else 32
    command("prepare", "images", mixed, data, "--buckets", "--size", size, "--encode", model)
    argv = [*BRIEF, f"datasource.train={data}", f"continue_from={model}", "sampler.steps=2"]
    run = train(*argv, "lora.rank=2")
    assert all(row["grad_norm"] > 0 for row in logged(run))
    if kind != "sana":  # whose pipeline wants multiples of 32, whatever the VAE
        theirs, ours = exported_samples(str(run), tmp_path / "exported")
        assert ours.shape[-1] > 2 * ours.shape[-2] and (theirs - ours).abs().max() < 2e-3

    (prompts := tmp_path / "prompts.txt").write_text("a cat\na dog\n")
    argv = [*BRIEF, f"datasource.train={prompts}", f"teacher={model}", "compare.teacher_steps=1"]
    run = train(*argv, "solver=dmd", "dmd.interval=1", "dataset.height=32", "dataset.width=16")
    assert logged(run)[-1]["student_grad_norm"] > 0
    assert stillhouse.load(run).generate("a cat").shape == (1, 3, 32, 16)


def test_a_bucket_beyond_a_models_positions_is_refused(release, mixed, tmp_path):
    command("prepare", "images", mixed, tmp_path / "data", "--buckets", "--size", 128)
    with pytest.raises(UserError, match="has positions for sides"):
        train(*BRIEF, f"datasource.train={tmp_path}/data", f"continue_from={release('sd3.5')}")
