"""Where a run keeps its text encoder, and when it loads it."""

import pytest
import torch

from benchmarks.solvers import steps_of
from stillhouse.base.condition import Condition
from stillhouse.base.rng import CPU
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.engine.world import World
from stillhouse.models import encoders
from stillhouse.models.encoders import Encoders, link_to
from stillhouse.models.wan.family import WanFamily
from stillhouse.planning.encoders import encoders_of


@pytest.fixture(autouse=True)
def large(monkeypatch):
    monkeypatch.setattr(encoders, "RESIDENT_BYTES", 0)


def test_it_visits_the_device_once_for_a_batchs_new_prompts(wan, monkeypatch):
    def encode(family, parts, prompt, device):
        assert all(p.device == device for p in parts["text_encoder"].parameters())
        seen.append((prompt, parts["text_encoder"].shared.weight))
        return Condition.of_text(torch.ones(1, 1, 1))

    seen, own = [], Encoders(link_to(str(wan)), torch.device("meta"), offload=True)
    monkeypatch.setattr(WanFamily, "encode_prompt", encode)
    monkeypatch.setattr(encoders, "frozen_pass", lambda _: torch.no_grad())  # meta has no autocast
    assert len(own.embed(["a", "b", "a"])) == 3 and len(own.embed(["b"])) == 1
    assert [prompt for prompt, _ in seen] == ["a", "b"] and seen[0][1] is seen[1][1]
    assert all(p.is_cpu for p in own.reader["text_encoder"].parameters())


def test_only_bfloat16_changes_an_embedding_and_a_plan_knows_its_size(wan):
    link = link_to(str(wan))
    own = [Encoders(link, CPU, *rest) for rest in ([], [True], [True, torch.bfloat16])]
    resident, visiting, half = (each.embed(["a cat"])["text"] for each in own)
    assert torch.equal(resident, visiting) and not torch.equal(resident, half)
    torch.testing.assert_close(half, resident, atol=0.1, rtol=0.05)
    held = sum(p.nbytes for p in own[2].reader["text_encoder"].parameters())
    planned = encoders_of(link, half_text=True)
    assert planned["text encoder"].nbytes == pytest.approx(held, rel=0.1) and "VAE" in planned


@pytest.mark.parametrize(
    ("data", "settings", "loads"),
    [
        ("prompts", "solver=dmd teacher={}", True),
        ("prepared", "solver=dmd teacher={} negative_prompt=dull", True),
        ("prepared", "solver=dmd teacher={} negative_prompt=dull dmd.guidance=1", False),
        ("prepared", "solver=flow continue_from={}", False),
    ],
)
@pytest.mark.slow_except(data=["prompts"])
def test_no_update_loads_it(data, settings, loads, wan, request, tmp_path, monkeypatch):
    (prompts := tmp_path / "prompts.txt").write_text("a cat\na dog\n")
    argv = [text.format(f"//pretrained/{wan}") for text in settings.split()]
    argv += ["dset=videos", "dataset.batch_size=1", "dataset.latent_frames=1"]
    if data == "prompts":
        argv += [f"datasource.train={prompts}", "dataset.height=16", "dataset.width=16"]
    else:
        argv += [f"datasource.train={request.getfixturevalue(data)}"]
    loaded, load = [], Encoders._load
    monkeypatch.setattr(Encoders, "_load", lambda *a: loaded.append(a[-1]) or load(*a))
    parts = assemble(compose(argv).cfg, World(), "test")
    assert ("text_encoder" in loaded) == loads
    monkeypatch.setattr(Encoders, "_load", None)
    assert next(steps_of(parts, CPU))["loss"].isfinite()
