"""Commands that work, but not as their user may think, say so and name the remedy."""

import shutil

import pytest
import yaml
from support import SHORT, card, solver_arguments, train

import stillhouse
from stillhouse.base.layout import CARD
from stillhouse.builders.solvers import assemble
from stillhouse.cards.references import resolve
from stillhouse.config.compose import compose
from stillhouse.engine.world import World
from stillhouse.exporting.folder import export
from stillhouse.launch.evaluation import evaluate

OTHER = ["lora.rank=3", "lora.alpha=9", "lora.target_modules=to_v,conv1", "optim.lr=3e-2"]


@pytest.fixture
def warnings(caplog):
    """What building a run warns of."""

    def build(*argv):
        caplog.clear()
        assemble(compose(argv).cfg, World(), "test")
        return caplog.text

    return build


def test_a_full_fine_tune_of_a_lora_run_says_so(teacher, finished, warnings):
    adapted = finished(*SHORT, "lora.rank=2", f"continue_from={teacher}")
    for argv in (
        [*SHORT, f"continue_from={adapted}"],
        [*solver_arguments("dmd", teacher), f"student={adapted}"],
    ):
        assert "full fine-tune" in (said := warnings(*argv)) and "lora.rank=2 lora.alpha=2" in said
        assert "full fine-tune" not in warnings(*argv, "lora.rank=2")
    assert "full fine-tune" not in warnings(*SHORT, f"continue_from={teacher}")


@pytest.mark.slow
def test_a_fine_tuned_teacher_gets_the_recipes_settings_named(brief, finished, caplog):
    tuned = finished(*brief("flow", "sd"), *OTHER)
    argv = [*brief("dmd", "sd"), f"teacher={tuned}", "optim.max_updates=1"]
    train(*argv)  # with a rate for the student, and none for the critic
    assert "recipe=dmd_images_pretrained" in caplog.text
    assert "dmd.critic_optim.lr=2e-05 (now 0.0005)" in caplog.text
    assert " optim.lr=" not in caplog.text
    caplog.clear()
    train(*argv, "recipe=none")
    assert "small fresh one" not in caplog.text


@pytest.mark.parametrize("form", ["run", "export", "older run"])
@pytest.mark.slow_except(form=["older run"])
def test_guiding_a_model_that_kept_every_condition(
    teacher, finished, warnings, caplog, tmp_path, form
):
    model = finished(*SHORT, "flow.cond_dropout=0")
    assert card(model)["trained_unconditional"] is False
    if form == "export":
        export(resolve(model), model := tmp_path / "out")
    elif form == "older run":
        for path in (model := shutil.copytree(model, tmp_path / "old")).rglob(CARD):
            data = yaml.safe_load(path.read_text())
            del data["trained_unconditional"]
            path.write_text(yaml.safe_dump(data))
    for solver in ("dmd", "consistency"):
        argv = solver_arguments(solver, model)
        assert f"Set {solver}.guidance=1" in warnings(*argv)
        assert "cond_dropout" not in warnings(*argv, f"{solver}.guidance=1")
    assert "cond_dropout" not in warnings(*solver_arguments("dmd", teacher))
    (pipe := stillhouse.load(model)).generate("1")
    assert "cond_dropout" not in caplog.text
    for _ in range(2):
        pipe.generate("1", guidance=2)
    assert caplog.text.count("flow.cond_dropout=0, so it has none") == 1


def test_scoring_such_a_fine_tune_with_guidance(teacher, finished, caplog):
    model = finished(*SHORT, f"continue_from={teacher}", "flow.cond_dropout=0")
    evaluate(str(model), ["sampler.guidance=3"], None)
    assert "at most that of the model it started from. Set sampler.guidance=1" in caplog.text
