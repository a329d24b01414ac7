"""`dset=dummy`, `dset=latents` and `dset=parquet`."""

import io
import os
import pickle
import sys

import diffusers
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import assert_identical, logged, train
from toys import write_pictures

import stillhouse
from stillhouse.base.condition import Condition
from stillhouse.base.errors import UserError
from stillhouse.base.tensors import unpickle_tensor
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.data.dummy import Dummy
from stillhouse.data.parquet import ParquetPairs
from stillhouse.engine.world import World
from stillhouse.preparing.images import prepare_images

QUICK = ["sampler.steps=1", "dataset.generate.num_samples=1"]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def saved(value, **options):
    torch.save(value, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def pairs(count, tokens=4):
    return [
        {
            "hidden_states": torch.randn(1, tokens, 64),
            "training_target": torch.randn(1, tokens, 64),
            "timestep": torch.rand(1) * 1000,
            "encoder_hidden_states": torch.randn(1, 3 + i % 4, 32).bfloat16(),
        }
        for i in range(count)
    ]


def write_parquet(path, rows, **options):
    cells = [
        {k: v if isinstance(v, bytes) else pickle.dumps(v) for k, v in r.items()} for r in rows
    ]
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(cells), path, **options)
    return path


def write_latents(folder, count, shape=(16, 4, 4)):
    folder.mkdir()
    for i in range(count):
        content = {"latent_clean": torch.randn(1, *shape), "text_embed": torch.randn(2 + i % 3, 32)}
        torch.save(content, folder / f"{i:05d}.pth")
    return folder


def test_losses_equal_those_of_a_plain_loop(pipeline, tmp_path):
    rows = pairs(7)
    write_parquet(tmp_path / "data/a.PARQUET", rows[:5], row_group_size=2)
    write_parquet(tmp_path / "data/b.parquet", rows[5:])
    run = train(
        *("dset=parquet", f"datasource.train={tmp_path}/data", *QUICK, "dataset.batch_size=1"),
        *(f"continue_from=//pretrained/{pipeline('qwen')}", "optim.max_updates=16"),
        *("optim.lr=3e-3", "optim.adam.weight_decay=0", "optim.adam.betas=[0.9,0.999]"),
    )
    model = diffusers.QwenImageTransformer2DModel.from_pretrained(pipeline("qwen") / "transformer")
    optimizer, losses = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0, fused=True), []
    for row in (rows * 3)[:16]:
        prediction = model(
            hidden_states=row["hidden_states"],
            encoder_hidden_states=row["encoder_hidden_states"].float(),
            timestep=row["timestep"] / 1000,
            img_shapes=[[(1, 2, 2)]],
        ).sample
        loss = F.mse_loss(prediction, row["training_target"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert [row["loss"] for row in logged(run)] == pytest.approx(losses, rel=1e-5)
    assert losses[14] < 0.95 * losses[0]


def test_the_shape_is_inferred_or_given(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", pairs(5, tokens=6), row_group_size=3)
    with pytest.raises(UserError, match=r"6 tokens.*dataset\.latent_size"):
        ParquetPairs(path, None, None)
    data = pickle.loads(pickle.dumps(ParquetPairs(path, (4, 6), None)))
    assert (data.shape, data.timestep_scale) == ((16, 4, 6), 1000)
    assert_identical(data.read([4, 0, 4, 1]).x, data.read(list(range(5))).x[[4, 0, 4, 1]])
    with pytest.raises(UserError, match=r"row 0 has the timestep .*timestep_scale"):
        ParquetPairs(path, (4, 6), 1)


@pytest.mark.parametrize("form", ["plain", "nested", "saved", "list", "cut"])
def test_a_cell_that_is_no_tensor_is_refused_and_never_run(tmp_path, form):
    trap, rows = Trap(tmp_path / "ran"), pairs(4)

    class Nested:
        def __reduce__(self):
            inner = saved(trap, _use_new_zipfile_serialization=False)
            return torch.storage._load_from_bytes, (inner,)

    cut = pickle.dumps(torch.ones(9))[:-30]
    forms = {"plain": trap, "nested": Nested(), "saved": saved(trap), "list": [1.0], "cut": cut}
    rows[3]["training_target"] = forms[form]
    path = write_parquet(tmp_path / "a.parquet", rows, row_group_size=2)
    with pytest.raises(UserError, match=r"a\.parquet, row 3: training_target is not a pickled"):
        ParquetPairs(path, None, None)
    assert not (tmp_path / "ran").exists()


@given(
    st.sampled_from([torch.float32, torch.bfloat16, torch.float16, torch.int64]),
    st.integers(2, 5),
    st.integers(1, 3),
)
def test_any_pickled_tensor_reads_back(dtype, protocol, stride):
    tensor = torch.arange(24).to(dtype).view(4, 6).T[1::stride]
    assert_identical(unpickle_tensor(pickle.dumps(tensor, protocol)), tensor)


def test_a_late_bad_row_in_a_worker_gets_a_short_error(tmp_path):
    rows = pairs(70, tokens=1)
    rows[69]["timestep"] = "soon"
    path = write_parquet(tmp_path / "a.parquet", rows)
    with pytest.raises(UserError, match=r"^Refusing .*row 69: timestep"):
        train("dset=parquet", f"datasource.train={path}", "dataset.num_workers=1", "model.depth=1")


def test_a_missing_embedding_is_reported(tmp_path, caplog):
    folder = write_latents(tmp_path / "data", 3)
    torch.save({"latent_clean": torch.randn(16, 1, 4, 4)}, folder / "00000.pth")
    argv = ["dset=latents", f"datasource.train={folder}", "optim.max_updates=2", *QUICK]
    with pytest.raises(UserError, match=r"00000\.pth has no text_embed"):
        train(*argv)
    train(*argv, "dataset.allow_missing_text=true")
    assert caplog.text.count("00000.pth has no text_embed") == 1


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (lambda trap: saved({"latent_clean": trap}), "more than tensors"),
        (lambda trap: b"", "damaged"),
        (lambda trap: saved({"latent": torch.ones(1)}), r"It has: latent \(Tensor\)"),
        (lambda trap: saved({"latent_clean": torch.ones(16, 2, 2)}), "one shape"),
    ],
)
def test_a_broken_latent_file_is_named(tmp_path, content, says):
    folder = write_latents(tmp_path / "data", 3)
    (folder / "00001.pth").write_bytes(content(Trap(tmp_path / "ran")))
    with pytest.raises(UserError, match=says) as error:
        train("dset=latents", f"datasource.train={folder}")
    assert "00001.pth" in str(error.value) and not (tmp_path / "ran").exists()


def test_fixed_noise_belongs_to_the_index(pipeline, tmp_path):
    folder = write_latents(tmp_path / "data", 3)
    run = train(
        *("dset=latents", f"datasource.train={folder}", f"continue_from={pipeline('qwen')}"),
        *("dataset.fixed_noise=true", "dataset.shuffle=false", "dataset.batch_size=1", *QUICK),
        *("flow.cond_dropout=0", "optim.lr=0", "optim.max_updates=6", "seed=5"),
    )
    model, losses = stillhouse.load(pipeline("qwen")).model, []
    for index, path in enumerate(sorted(folder.iterdir())):
        (x, text), generator = torch.load(path).values(), torch.Generator().manual_seed(index)
        noise, sigma = torch.randn(x.shape, generator=generator), torch.rand(1, generator=generator)
        velocity = model(torch.lerp(x, noise, sigma), sigma, Condition.of_text(text[None]))
        losses.append(F.mse_loss(velocity, noise - x).item())
    assert [row["loss"] for row in logged(run)] == pytest.approx(losses * 2, rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "x", "cond"),
    [("ddpm", (3, 16, 16), ()), ("sd", (4, 8, 8), (77, 16)), ("qwen", (16, 32, 32), (77, 32))],
)
def test_dummy_data_is_shaped_by_the_model(pipeline, kind, x, cond):
    cfg = compose(["dset=dummy", f"continue_from=//pretrained/{pipeline(kind)}"]).cfg
    (batch,) = next(assemble(cfg, World(), "test").data)
    text = batch.cond["text"].shape if "text" in batch.cond else (len(batch.cond),)
    assert (batch.x.shape, text) == ((4, *x), (4, *cond))


def test_dummy_data_is_a_seeded_pool_that_any_solver_takes():
    pool = Dummy(8, (2, 3, 3), text_width=4, text_length=2)
    assert_identical(pool.read([5]).x[0], pool.read([1, 5]).x[1])
    run = train("solver=dmd", "dset=dummy", "model=dit/micro", "optim.max_updates=2")
    assert stillhouse.load(run).generate("7").shape == (1, 4, 16, 16)


PEAK = """
import pathlib, re, sys
from stillhouse.builders.datasets import get_datasets
from stillhouse.builders.context import fingerprint
from stillhouse.engine.stream import Stream
from stillhouse.engine.world import World
from stillhouse.config.compose import compose

for kind in ("images", "latents", "parquet"):
    for name in ("small", "small", "large"):  # the first is a warm-up
        pathlib.Path("/proc/self/clear_refs").write_text("5")
        cfg = compose([f"dset={kind}", f"datasource.train={kind}_{name}"]).cfg
        datasets = get_datasets(cfg)
        fingerprint(datasets)
        stream = Stream(datasets["train"], 4, 0, World(), shuffle=cfg.dataset.shuffle)
        while stream.position < len(datasets["train"]):
            next(stream)
        status = pathlib.Path("/proc/self/status").read_text()
        print("peak", kind, re.search(r"VmHWM:\\s*(\\d+)", status)[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.slow
def test_ten_times_the_rows_take_no_more_memory(start, tmp_path):
    """Each large set is about 200 MB, which is half of what the process itself takes."""
    for name, count in [("small", 40), ("large", 400)]:
        source = write_pictures(tmp_path / f"source_{name}", count, side=4)
        prepare_images(source, tmp_path / f"images_{name}", 400)
        write_latents(tmp_path / f"latents_{name}", count, (32, 64, 64))
        rows = pairs(count, tokens=1024)
        write_parquet(tmp_path / f"parquet_{name}/a.parquet", rows, write_batch_size=4)
    lines = start(sys.executable, "-c", PEAK).succeed().splitlines()
    peaks = [int(line.split()[2]) for line in lines if line.startswith("peak")]
    assert len(peaks) == 9
    assert all(large < 1.2 * small for small, large in zip(peaks[1::3], peaks[2::3], strict=True))
