"""Finding plug-ins, naming broken and absent ones, and keys that come with a later release."""

import json
import shutil
import sys

import pytest
import yaml
from commands import DORA
from homes import BRIEF, reflow
from support import SHORT, assert_close_losses, assert_identical, card, folder_of, train, weights

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.config.compose import compose
from stillhouse.config.solvers import SOLVERS
from stillhouse.launch.record import code_fingerprint


def test_plug_ins_belong_to_their_home(example, monkeypatch):
    assert "reflow" in SOLVERS
    monkeypatch.delenv("STILLHOUSE_HOME")
    assert "reflow" not in SOLVERS and "reflow" not in list(SOLVERS)


def test_plug_ins_load_as_people_save_them(example):
    folder = example / "plugins"
    source = (
        (folder / "mlp.py")
        .read_text()
        .replace("import math", "from __future__ import annotations\nimport math")
    )
    (folder / "mlp.py").unlink()
    (folder / "мой MLP v1.2.PY").write_bytes(f"\ufeff{source}".replace("\n", "\r\n").encode())
    (folder / "data").mkdir()
    (folder / "rings.py").rename(folder / "data" / "rings.py")
    (folder / "data" / "__init__.py").write_text("from . import rings\nfrom .._shared import N\n")
    (folder / "_shared.py").write_text("N = 1\n")
    (folder / "_unused.py").write_text("raise RuntimeError\n")
    (folder / "._mlp.py").write_bytes(b"\0\5")
    assert card(train(*BRIEF))["plugins"] == {"family": "мой MLP v1.2.PY", "data": "data"}
    with pytest.raises(UserError, match=r"Did you mean 'model\.depth'"):
        compose([*BRIEF, "model.dept=1"])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def f():\n    1 / 0\nf()\n", r'(?s)bad.py", line 2, in f.*ZeroDivisionError'),
        ("def f(:\n", r'(?s)bad.py", line 1.*SyntaxError'),
        ("import absent_library\n", "No module named 'absent_library'"),
        ("raise SystemExit\n", "SystemExit"),
        (
            "from stillhouse import api\napi.register_solver('dmd', api.DenoiserRun)(lambda: 0)\n",
            "The solver 'dmd' is already registered by Stillhouse",
        ),
    ],
)
def test_a_broken_plug_in_is_named_with_its_own_traceback(example, source, cause):
    (example / "plugins" / "bad.py").write_text(source)
    for _ in range(2):
        with pytest.raises(UserError, match=cause) as caught:
            compose(["solver=reflow"])
        assert "bad.py failed to load" in str(caught.value).splitlines()[0]
        assert "importlib" not in str(caught.value)
    (example / "plugins" / "bad.py").unlink()
    assert compose(["solver=reflow"]).cfg.reflow.steps == 1


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("config/solver/reflow.yaml", None, "has no config file"),
        ("config/solver/reflow.yaml", "defaults: [dmd]\n", "must say `solver: reflow`"),
        ("plugins/reflow.py", None, r"(?s)Unknown solver 'reflow'.*plug-in"),
        ("plugins/loose/net.py", "", r"has no __init__\.py"),
    ],
)
def test_half_a_plug_in_is_explained(example, path, text, message):
    (example / path).parent.mkdir(exist_ok=True)
    (example / path).unlink() if text is None else (example / path).write_text(text)
    with pytest.raises(UserError, match=message):
        compose(["solver=reflow"])


def test_a_card_names_its_absent_plug_in_and_imports_nothing(
    example, finished, tmp_path, monkeypatch
):
    run = shutil.copytree(finished(*BRIEF), tmp_path / "run")
    shutil.copytree(example / "plugins", run / "plugins")
    shutil.copy(example / "plugins" / "mlp.py", run)
    monkeypatch.delenv("STILLHOUSE_HOME")
    monkeypatch.syspath_prepend(run)
    for use in (lambda: stillhouse.load(run), lambda: train(*SHORT, f"continue_from={run}")):
        with pytest.raises(UserError, match=r"needs the plug-in 'mlp\.py' for its family 'mlp'"):
            use()
    for name in ("mlp", str(run / "mlp.py")):
        edited = card(run) | {"plugins": {"family": name}}
        (run / "model_card.yaml").write_text(yaml.safe_dump(edited))
        with pytest.raises(UserError, match="needs the plug-in"):
            stillhouse.load(run)
    assert "mlp" not in sys.modules


def test_a_model_of_ours_loads_without_the_solver_that_trained_it(example, teacher, monkeypatch):
    run = train("solver=reflow", *SHORT[:-1], f"teacher={teacher}", "reflow.teacher_steps=1")
    expected = stillhouse.load(run).generate("3")
    monkeypatch.delenv("STILLHOUSE_HOME")
    assert_identical(stillhouse.load(run).generate("3"), expected)


def test_an_installed_package_brings_its_code_and_its_config(example, start, tmp_path, finished):
    teacher = finished(*BRIEF)
    expected, site = finished(*reflow(teacher)), tmp_path / "site"
    shutil.copytree(example / "plugins", package := site / "lab")
    shutil.copytree(example / "config", package / "config")
    (package / "__init__.py").write_text("def register():\n    from . import mlp, rings\n")
    (info := site / "lab-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: lab\nVersion: 1.0\n")
    points = "[stillhouse.plugins]\nparts = lab:register\nreflow = lab.reflow\n"
    (info / "entry_points.txt").write_text(points)
    env = {"STILLHOUSE_HOME": "", "PYTHONPATH": ":".join([str(site), *sys.path[1:]])}
    start(*DORA, "run", *reflow(teacher), env=env, fresh=True).succeed()
    run = folder_of(*reflow(teacher))
    assert_identical(weights(run), weights(expected))
    assert set(card(run)["plugins"].values()) == {"lab"}


def test_an_edit_of_a_plug_in_is_noticed(example, caplog):
    train(*BRIEF)
    with (example / "plugins" / "mlp.py").open("a") as file:
        file.write("# edited\n")
    code_fingerprint.cache_clear()
    train(*BRIEF)
    assert "The source code has changed" in caplog.text


def test_a_new_key_at_its_default_changes_no_run(example, finished, tmp_path, monkeypatch):
    argv = reflow(finished(*BRIEF))
    run = train(*argv)
    later = shutil.copytree(example, tmp_path / "later release")
    monkeypatch.setenv("STILLHOUSE_HOME", str(later))
    for path, old, new in (
        ("plugins/reflow.py", "    steps: api", "    shift: float\n    steps: api"),
        ("config/solver/reflow.yaml", "\n  steps:", "\n  shift: 1.0\n  steps:"),
    ):
        (later / path).write_text((later / path).read_text().replace(old, new))
    assert train(*argv) == folder_of(*argv, "reflow.shift=1") == run
    assert "reflow.shift" not in json.loads((run / "run.json").read_text())["config"]
    assert folder_of(*argv, "reflow.shift=2") != run
    with (later / "config" / "recipe" / "reflow_rings.yaml").open("a") as file:
        file.write("reflow: {shift: 3.0}\n")
    with pytest.raises(UserError, match=r"reflow\.shift: was 1\.0, now 3\.0"):
        train(*argv)


EXPERTS = '''
import torch
from stillhouse import api

class Experts(api.Denoiser):
    """Each class has a layer of its own, and one layer is never used."""
    shape, num_classes = (2,), 2

    def __init__(self):
        super().__init__()
        self.experts = torch.nn.ModuleDict({name: torch.nn.Linear(2, 2) for name in "012"})

    def forward(self, x, sigma, cond):
        out = torch.zeros_like(x)
        for label in cond["label"].unique().tolist():
            out = out + self.experts[str(label)](x) * (cond["label"] == label)[:, None]
        return out

@api.register_family("experts")
class Family(api.ModelFamily):
    Config = api.ModelConfig
    configure = lambda self, model, data: {}
    build = lambda self, config: Experts()

@api.register_dataset("halves")
class Halves(api.Dataset):
    shape, classes = (2,), ("a", "b")
    __init__ = lambda self, datasource, split: None
    __len__ = lambda self: 8

    def read(self, indices):
        rows = torch.tensor(indices)
        return api.Rows(torch.stack([rows.sin(), rows.cos()], dim=1), rows // 4)

class TwoLearners:
    best_by = None

    def __init__(self, ctx):
        self.learners = {"model": ctx.model(), "twin": ctx.auxiliary("twin")}

    def step(self, data, rng):
        batches = next(data)
        for learner in self.learners.values():
            def loss(batch, rng):
                out = learner.module(batch.x, rng.uniform(), batch.cond)
                return api.Loss.from_mean((out - rng.normal(2)).square().mean(), len(out))
            metrics = learner.update(loss, batches, rng).metrics
        return metrics

    evaluate = lambda self, stage: {}
    generate = lambda self, stage, stem: stem

@api.register_solver("twins", api.DenoiserRun)
def build(cfg, ctx):
    return ctx.assemble(TwoLearners(ctx), api.FewStepSampler("ode", (1.0,)))
'''


@pytest.mark.parametrize("sharded", [False, True])
def test_ranks_may_have_gradients_for_different_parameters(home, train_on, finished, sharded):
    """Unshuffled, each of two ranks sees one class."""
    for path, text in {
        "plugins/experts.py": EXPERTS,
        "config/model/experts.yaml": "family: experts",
        "config/solver/twins.yaml": "solver: twins",
    }.items():
        (home / path).parent.mkdir(exist_ok=True)
        (home / path).write_text(text)
    argv = ["solver=twins", "model=experts", "datasource.kind=halves", "dataset.batch_size=8"]
    argv += ["dataset.shuffle=false", "optim.max_updates=4", "optim.lr=0.1", "logging.every=1"]
    argv += ["optim.adam.weight_decay=0.5", "device=cpu"]
    alone, together = finished(*argv), train_on(2, *argv, f"fsdp.use={sharded}")
    assert_close_losses(together, alone)
    for name, weight in weights(alone).items():
        assert weights(together)[name].allclose(weight, atol=1e-5), name
    start = weights(finished(*argv, "optim.lr=0"))
    assert [weights(together)[n].equal(start[n]) for n in sorted(start)] == [False] * 4 + [True] * 2
