"""What authors of plug-ins get wrong, or do otherwise than the example."""

import pytest
import torch
from homes import BRIEF
from support import REPO, assert_identical, card, train, weights

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.base.schema import plain
from stillhouse.builders import get_solver
from stillhouse.config.compose import compose
from stillhouse.launch.fetch import fetch
from stillhouse.models.base import Network

REFLOW = ["solver=reflow", *BRIEF, "reflow.teacher_steps=1", "optim.max_updates=1"]
BUILT = "    solver = ReflowSolver("


@pytest.fixture
def edited(example):
    def edit(name, *changes):
        path = example / "plugins" / f"{name}.py"
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert old in path.read_text()
            path.write_text(path.read_text().replace(old, new))

    return edit


def solver_of(*argv):
    return get_solver(plain(compose(argv).cfg))


@pytest.fixture
def rings_teacher(finished, monkeypatch):
    """Trained with the example as it is, before any edit."""
    with monkeypatch.context() as patch:
        patch.setenv("STILLHOUSE_HOME", str(REPO / "examples" / "home"))
        return finished(*BRIEF)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"euler"', '"rk4"', "Unknown sampler.method 'rk4'"),
        (BUILT, f"    ctx.auxiliary('critic')\n{BUILT}", "is not in its `learners`"),
        ('{"student": self.student}', "{}", "The first of the `learners`"),
        ("return ctx.assemble(solver, sampler)", "return solver", "must return ctx.assemble"),
        ("next(data), rng).metrics", "next(data), rng).named('own')", "must include `loss`"),
    ],
)
def test_a_solvers_mistake_is_named(rings_teacher, edited, old, new, message):
    edited("reflow", old, new)
    with pytest.raises(UserError, match=message):
        train(*REFLOW, f"teacher={rings_teacher}")


def test_a_teacher_needs_the_schema_that_has_one(edited):
    edited("reflow", "api.DistillationRun", "api.DenoiserRun")
    with pytest.raises(UserError, match=r"must extend api\.DistillationRun"):
        train(*REFLOW)


def test_a_best_by_that_is_no_score_gets_a_warning(rings_teacher, edited, caplog):
    edited("reflow", "self.comparison.best_by", "'fid'")
    train(*REFLOW, f"teacher={rings_teacher}")
    assert "best_by='fid' is no score" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("shape = (2,)", "shape = (3,)", r"must read float32 \[2, 3\]"),
        ("[indices])", "[indices].double())", "not torch.float64"),
        ("[indices])", "[indices], torch.zeros(2).long())", "sets neither `classes`"),
        ("[indices])", "[indices], ['a', 'b'])", "sets neither `classes`"),
        ("shape = (2,)", "shape, classes = (2,), ('a', 'b')", "an int64 tensor of labels"),
        ("shape = (2,)", "shape, captioned = (2,), True", "a text for each row"),
        ("api.Rows(self.points[indices])", "self.points[indices]", "as api.Rows"),
    ],
)
def test_examples_must_be_what_their_dataset_declares(edited, old, new, message):
    edited("rings", old, new)
    with pytest.raises(UserError, match=f"The train split of datasource.kind=rings.*{message}"):
        solver_of(*BRIEF)


def test_pixels_must_be_scaled(edited):
    edited("rings", "(2,)", "(1, 1, 2)", "[indices])", "[indices][:, None, None] * 127)")
    with pytest.raises(UserError, match=r"must be in \[-1, 1\]"):
        solver_of(*BRIEF)


def test_captions_are_shown_and_their_encoder_is_fetched(edited, text_encoder):
    captions = "[indices], [f'point {i}' for i in indices])"
    edited("rings", "shape = (2,)", "shape, captioned = (2,), True", "[indices])", captions)
    cfg = compose([*BRIEF, f"model.text_encoder={text_encoder}"]).cfg
    assert dict(fetch(cfg)) == {str(text_encoder): text_encoder}
    assert cfg.data_kind.splits(cfg, None)["valid"].captions([3]) == ["point 3"]


def test_keys_may_be_paths_and_lists_with_their_defaults_in_python(edited):
    keys = "points: api.Count\n    notes: Path = Path('a')\n    radii: tuple[float, ...] = (1.0,)"
    edited(
        "rings", "points: api.Count", keys, "import math", "import math\nfrom pathlib import Path"
    )
    run = compose([*BRIEF, "datasource.notes=my/notes.txt", "datasource.radii=1,0.5"])
    assert run.cfg.datasource.notes.name == "notes.txt" and run.cfg.datasource.radii == (1, 0.5)
    assert run.delta["datasource.notes"] == "my/notes.txt"


def test_a_random_table_outside_the_checkpoint_is_the_same_at_each_load(edited):
    edited("mlp", "torch.tensor([1.0, 2.0, 4.0, 8.0]))", "torch.randn(4), persistent=False)")
    run = train(*BRIEF, "optim.max_updates=1")
    assert "frequencies" not in weights(run)
    assert_identical(*(stillhouse.load(run).generate(3) for _ in range(2)))


def test_lora_refuses_running_statistics(edited):
    edited(
        "mlp", "        self.head =", "        self.norm = nn.BatchNorm1d(2)\n        self.head ="
    )
    run = train(*BRIEF, "optim.max_updates=1")
    with pytest.raises(UserError, match="norm keeps running statistics"):
        solver_of(*BRIEF, f"continue_from={run}", "lora.rank=1")


def test_lora_adapts_every_learner(rings_teacher, edited):
    both = '{"student": self.student, "critic": self.critic}'
    critic = "    solver.critic = ctx.auxiliary('critic')\n    return ctx"
    edited("reflow", '{"student": self.student}', both, "    return ctx", critic)
    solver = solver_of(*REFLOW, f"teacher={rings_teacher}", "lora.rank=1")
    for learner in solver.learners.values():
        assert sum(p.numel() for p in learner.parameters.values()) == 3 * 2 * (48 + 96)


def test_the_blocks_of_nested_lists_are_found():
    network, layers = Network(), [torch.nn.Linear(1, 1) for _ in range(3)]
    network.levels = torch.nn.ModuleList([torch.nn.ModuleList(layers[:2]), layers[2]])
    assert network.repeated_blocks() == layers


def test_a_card_made_by_hand_names_its_plug_in(rings_teacher, example):
    stored = card(rings_teacher)
    made = stillhouse.create_model_card(
        rings_teacher / stored["checkpoint"], "mlp", stored["model_config"]
    )
    assert made.plugins == {"family": "mlp.py"}


def test_a_partial_config_gets_the_default_model():
    assert get_solver({"solver": "flow"}).model.module.config.width == 96
