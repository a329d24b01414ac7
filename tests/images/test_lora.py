"""Adapters on any model and role."""

import shutil

import pytest
import torch
from support import (
    SHORT,
    assert_close_losses,
    assert_same_run,
    card,
    folder_of,
    last_checkpoint,
    logged,
    solver_arguments,
    state,
    train,
    weights,
)

import stillhouse
from stillhouse.base.condition import Condition
from stillhouse.base.errors import UserError
from stillhouse.base.files import sha256
from stillhouse.base.layout import step_folder
from stillhouse.base.rng import Rng
from stillhouse.builders.solvers import assemble
from stillhouse.cards.references import resolve
from stillhouse.config.compose import compose
from stillhouse.engine.world import World
from stillhouse.models.lora import base_parameters

LORA = ["lora.rank=2", "lora.alpha=6"]


@pytest.fixture
def adapted(teacher):
    return [*solver_arguments("dmd", teacher), *LORA, "optim.lr=1e-2"]


def built(argv):
    return assemble(compose(argv).cfg, World(), "test")


def addresses(model):
    return {name: getattr(*home).data_ptr() for name, home in base_parameters(model).items()}


def test_student_and_critic_are_two_adapters_on_one_teacher(adapted):
    parts = built([*adapted, "activation_checkpointing=true"])
    solver, before = (
        parts.solver,
        {k: v.clone() for k, v in parts.solver.teacher.state_dict().items()},
    )
    student, critic = solver.student.module, solver.critic.module.denoiser
    assert addresses(student) == addresses(critic) == addresses(solver.teacher)
    inputs = (torch.randn(4, 1, 8, 8), torch.rand(4), Condition(label=torch.arange(4)))
    assert torch.equal(student(*inputs), solver.teacher(*inputs))
    for step in range(7):
        solver.step(parts.data, Rng(step))
    torch.testing.assert_close(solver.teacher.state_dict(), before, rtol=0, atol=0)
    for model in (student, critic):
        assert all(tensor.any() for tensor in model.state_dict().values())
    assert not torch.equal(student(*inputs), critic(*inputs))


def test_only_adapters_are_saved_and_they_resume_exactly(adapted, finished):
    reference = finished(*adapted)
    assert all(".lora_" in name for name in weights(reference))
    saved = state(last_checkpoint(reference))
    assert all(".lora_" in k or "/head." in k or k.endswith("skipped") for k in saved)
    run = shutil.copytree(reference, folder_of(*adapted))
    shutil.rmtree(step_folder(run, 20))
    assert_same_run(train(*adapted, "activation_checkpointing=true"), reference)


def test_merging_gives_what_peft_computes(brief, finished):
    argv = [*brief("flow", "sd"), *LORA, "lora.target_modules=to_q,conv1,conv_out", "optim.lr=0.1"]
    run, live = finished(*argv), built(argv).solver.model.module
    live.load_state_dict(weights(run), strict=False)
    inputs = (torch.randn(2, 4, 8, 8), torch.rand(2), Condition.of_text(torch.randn(2, 77, 16)))
    merged = stillhouse.load(run).model(*inputs)
    torch.testing.assert_close(merged, live(*inputs), atol=1e-4, rtol=1e-4)
    assert (merged - stillhouse.load(resolve(run).base.card).model(*inputs)).abs().max() > 1e-2


def test_roles_choose_who_is_adapted(adapted):
    solver = built([*adapted, "lora.roles=critic"]).solver
    assert not any("lora" in name for name in solver.student.parameters)
    assert all("lora" in name or name.startswith("head") for name in solver.critic.parameters)


@pytest.mark.slow
def test_an_adapted_run_is_a_parent_like_any_other(teacher, tmp_path):
    parent = shutil.copytree(teacher, tmp_path / "parent")
    argv = [*SHORT, *LORA, "schedule.lr_scheduler=null", f"continue_from={parent}"]
    first, longer = train(*argv), train(*argv, "optim.epochs=3")
    shutil.rmtree(parent)
    extended = train(*argv, "optim.epochs=3", f"resume_from={first}")
    child = train(*solver_arguments("dmd", first), *LORA, "optim.lr=0")
    inputs = (torch.randn(4, 1, 8, 8), torch.rand(4), Condition(label=torch.arange(4)))
    expected = stillhouse.load(first).model(*inputs)
    shutil.rmtree(first)
    assert logged(extended) == logged(longer)
    assert stillhouse.load(extended, step=20).card.parents.keys() == {"continue_from"}
    torch.testing.assert_close(stillhouse.load(child).model(*inputs), expected)


def test_a_large_base_is_pinned_and_not_copied(teacher, finished, tmp_path, monkeypatch):
    monkeypatch.setattr("stillhouse.cards.dependency_copies.SMALL_BYTES", 0)
    parent = shutil.copytree(teacher, tmp_path / "parent")
    bare = shutil.copy(parent / card(parent)["checkpoint"], tmp_path / "bare.safetensors")
    (tmp_path / "mine.yaml").write_text("model_arch: dit/micro\ncheckpoint: bare.safetensors")
    through_card = train(*SHORT, *LORA, f"continue_from={tmp_path}/mine.yaml")
    assert stillhouse.load(through_card).card.base.digest == sha256(bare)
    run = train(*SHORT, *LORA, f"continue_from={parent}")
    assert stillhouse.load(run).generate("1").isfinite().all() and not (run / "parents").exists()
    other = finished(*SHORT)
    shutil.copy(other / card(other)["checkpoint"], parent / card(parent)["checkpoint"])
    with pytest.raises(UserError, match="has changed since this model"):
        stillhouse.load(run)


@pytest.mark.slow
def test_a_base_in_bfloat16_changes_no_number_under_autocast(adapted, finished, monkeypatch):
    argv = [*adapted, "autocast=true"]
    assert built(argv).solver.teacher.head.weight.dtype == torch.bfloat16
    expected = finished(*argv)
    monkeypatch.setattr("stillhouse.engine.transforms.store_as_autocast_would", lambda _: None)
    assert logged(train(*argv)) == logged(expected)


@pytest.mark.slow
def test_sharded_adapters_on_qwen_image_match_one_process(brief, finished, train_on):
    argv = [*brief("dmd", "qwen", encoded=True), *LORA, "dmd.gan.weight=0.1", "autocast=true"]
    argv += ["optim.lr=1e-4", "score.features=pixels", "compare.against=teacher"]
    layout = ["fsdp.use=true", "activation_checkpointing=true"]
    ours, theirs = logged(train_on(2, *argv, *layout)), logged(finished(*argv))
    for key in ("loss", "student_loss", "grad_norm", "student_grad_norm"):  # in bfloat16
        assert [row[key] for row in ours] == pytest.approx([row[key] for row in theirs], rel=0.05)


def test_accumulation_does_not_change_a_run_on_texts(brief, finished):
    argv = [*brief("dmd", "qwen", encoded=True), *LORA]
    assert_close_losses(train(*argv, "optim.accumulate=2"), finished(*argv))


@pytest.mark.parametrize(
    ("argv", "says"),
    [
        (["solver=dmd", "lora.target_modules=[qkv,outt]"], "Did you mean 'out'"),
        (["solver=dmd", "lora.roles=[teacher]"], "Choices: student, critic"),
        (["solver=flow"], "Set continue_from"),
    ],
)
def test_bad_settings_are_named_before_any_training(outputs, argv, says):
    with pytest.raises(UserError, match=says):
        train("dset=debug", *LORA, *argv)
    assert not list(outputs.rglob("metrics.jsonl"))
