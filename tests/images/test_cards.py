"""Cards that people write, make and register."""

import shutil

import pytest
import torch
from support import assert_identical, card, train, weights

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.cards import named
from stillhouse.cards.references import resolve


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(named, "ADDED", {})


def samples(reference, **settings):
    return stillhouse.load(reference, **settings).generate(["3", "8"], steps=2)


def test_a_card_from_a_training_folder_is_saved_and_moves_with_it(teacher, tmp_path):
    run = shutil.copytree(teacher, tmp_path / "project" / "run")
    made = stillhouse.create_model_card_from_training_folder(run, step=40)
    stillhouse.save_model_card(made, tmp_path / "project/cards/mine.yaml")
    assert_identical(samples(made), samples(teacher, step=40))
    moved = (tmp_path / "project").rename(tmp_path / "другой проект")
    assert_identical(samples(moved / "cards/mine.yaml"), samples(teacher, step=40))


def test_a_card_names_a_preset_with_overrides(teacher, tmp_path):
    torch.save(weights(teacher), tmp_path / "my weights.pt")
    uri = (tmp_path / "my weights.pt").as_uri()
    (tmp_path / "short.yml").write_text(
        f"model_arch: dit/tiny\nmodel_config: {{width: 32, depth: 2, heads: 2}}\ncheckpoint: {uri}"
    )
    made = stillhouse.create_model_card(tmp_path / "my weights.pt", "dit", model_arch="micro")
    for reference in (tmp_path / "short.yml", made):
        assert_identical(samples(reference), samples(teacher))
    with pytest.raises(UserError, match="Did you mean 'dit/micro'"):
        stillhouse.create_model_card(tmp_path / "my weights.pt", model_arch="dit/mikro")


def test_a_card_may_change_another_model_a_little(teacher, tmp_path):
    (tmp_path / "guided.yaml").write_text(f"checkpoint: {teacher}\nsampler: {{guidance: 3}}\n")
    expected = stillhouse.load(teacher).generate("1", guidance=3)
    assert_identical(stillhouse.load(tmp_path / "guided.yaml").generate("1"), expected)


def test_a_change_deep_in_a_config_keeps_the_rest(pipeline):
    def changed(**scheduler):
        return stillhouse.create_model_card(pipeline("sd"), model_config={"scheduler": scheduler})

    found = stillhouse.load(changed(prediction_type="v_prediction")).generate("a", steps=2)
    assert_identical(found, stillhouse.load(pipeline("sd_v")).generate("a", steps=2))


@pytest.mark.hub
def test_a_card_for_a_hub_model_names_the_hub(tmp_path):
    made = stillhouse.create_model_card("//pretrained/google/ddpm-cifar10-32")
    stillhouse.save_model_card(made, tmp_path)
    assert card(tmp_path)["checkpoint"] == "//pretrained/google/ddpm-cifar10-32"
    assert resolve(tmp_path).card == made


def test_names_come_from_python_and_from_the_users_folder(teacher, student, home):
    stillhouse.register_model_card(stillhouse.create_model_card(student, name="quick"))
    mine = stillhouse.create_model_card(teacher, name="my teacher")
    stillhouse.save_model_card(mine, home / "cards/sub/ANY.YAML")
    (home / "cards/broken.yaml").write_text("a: [")
    assert_identical(samples("quick"), samples(student))
    assert_identical(samples("my teacher", step=40), samples(teacher, step=40))
    run = train("solver=dmd", "dset=debug", "teacher=my teacher", "optim.max_updates=1")
    assert card(run)["parents"]["teacher"]["reference"] == "my teacher"

    with pytest.raises(UserError, match=r"(?s)Did you mean 'quick'.*Tried the path.*my teacher"):
        samples("quik")
    with pytest.raises(UserError, match=r"Cannot read .*broken\.yaml"):
        samples("broken")
    with pytest.raises(UserError, match="already registered"):
        stillhouse.register_model_card(teacher, "quick")
    stillhouse.save_model_card(mine, home / "cards/twin.yaml")
    with pytest.raises(UserError, match="Rename one"):
        samples("my teacher")


@pytest.mark.parametrize("adapted", [False, True])
def test_a_checkpoint_with_no_card_loads_from_its_run(brief, finished, tmp_path, adapted):
    original = finished(*brief("dmd", "sd"), *["lora.rank=2"] * adapted)
    run = shutil.copytree(original, tmp_path / "run")
    for path in [run / "model_card.yaml", *run.glob("checkpoints/*/model_card.yaml")]:
        path.unlink()
    for reference, step in [(run, 4), (run / "checkpoints/step_2/model.safetensors", 2)]:
        pipe = stillhouse.load(reference)
        assert_identical(pipe.generate("a"), stillhouse.load(original, step).generate("a"))
        assert (pipe.card.step, pipe.card.ema) == (step, True)


@pytest.mark.parametrize(
    ("text", "says"),
    [("", "section of keys"), ("name: a", "is missing"), ("checkpoint: .", "back to itself")],
)
def test_a_broken_card_never_falls_back(student, tmp_path, text, says):
    run = shutil.copytree(student, tmp_path / "run")
    (run / "model_card.yaml").write_text(text)
    with pytest.raises(UserError, match=says) as error:
        stillhouse.load(run)
    assert len(str(error.value).splitlines()) <= 5
