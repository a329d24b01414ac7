"""Forward-mode derivatives through attention and our networks, and the second time input."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd.forward_ad import dual_level, make_dual, unpack_dual
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from stillhouse.base.condition import Condition
from stillhouse.base.errors import UserError
from stillhouse.base.rng import CPU
from stillhouse.models import attention_jvp, empty_model
from stillhouse.models.attention import attention
from stillhouse.models.dit.network import DiT
from stillhouse.models.family import FAMILIES
from stillhouse.models.weights import completed, fill, materialise
from stillhouse.sampling.tangents import time_derivative

DIT = {"channels": 1, "image_size": [4, 4], "patch": 2, "width": 16, "depth": 2, "heads": 2}
WAN = {"num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 12, "ffn_dim": 16}
UNET = {"block_out_channels": [8, 8], "norm_num_groups": 4, "layers_per_block": 1, "sample_size": 4}
UNET |= {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
CONFIGS = {
    "dit": DIT | {"text_width": 8},
    "wan": {"network": WAN | {"text_dim": 8, "freq_dim": 32}, "size": [2, 4, 4], "text_length": 3},
    "unet": {"network": UNET, "scheduler": {"beta_schedule": "linear"}},
}


def ours(qkv, tangents, **options):
    with dual_level():
        duals = (x if t is None else make_dual(x, t) for x, t in zip(qkv, tangents, strict=True))
        return tuple(unpack_dual(attention(*duals, **options)))


@pytest.mark.parametrize("case", ["plain", "mask", "causal", "grouped", "scale", "constant keys"])
def test_attentions_rule_equals_autograd_through_the_math_kernel(case, monkeypatch):
    monkeypatch.setattr(attention_jvp, "SCORES_PER_BLOCK", 2 * 4 * 9 * 3)  # three queries
    heads = 2 if case == "grouped" else 4
    shapes = [(2, 7, 4, 6), (2, 9, heads, 6), (2, 9, heads, 5)]
    qkv, tangents = (tuple(torch.randn(s, dtype=torch.float64) for s in shapes) for _ in range(2))
    mask, scale = None, 0.9 if case == "scale" else None
    if case == "mask":
        mask = torch.rand(2, 1, 7, 9) < 0.6
        mask[0, 0, 2] = False
    given = (tangents[0], None, None) if case == "constant keys" else tangents
    tangents = tuple(t * (g is not None) for t, g in zip(tangents, given, strict=True))

    def reference(*qkv):
        return F.scaled_dot_product_attention(
            *(t.transpose(1, 2) for t in qkv),
            *(mask, 0.0, case == "causal"),
            scale=scale,
            enable_gqa=True,
        ).transpose(1, 2)

    with sdpa_kernel(SDPBackend.MATH):
        expected = torch.autograd.functional.jvp(reference, qkv, tangents)
    found = ours(qkv, given, mask=mask, causal=case == "causal", scale=scale)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-12)


def test_attentions_rule_never_holds_all_the_scores():
    sizes = []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            out = operator(*args, **(kwargs or {}))
            sizes.append(out.numel() if isinstance(out, torch.Tensor) else 0)
            return out

    qkv = torch.empty(1, 32_760, 1, 128, device="meta")  # a head of Wan
    with Sizes():
        ours([qkv] * 3, [qkv] * 3)
    assert qkv.numel() < max(sizes) <= attention_jvp.SCORES_PER_BLOCK < 32_760**2 / 5


def random_network(family):
    network = empty_model(family, CONFIGS[family])
    materialise(network, CPU)
    fill(network, ((name, 0.2 * torch.randn(t.shape)) for name, t in network.state_dict().items()))
    return network


def extended(family, network):
    config = CONFIGS[family] | {"sigma_end": True}
    materialise(longer := empty_model(family, config), CPU)
    fill(longer, completed(network.state_dict().items(), longer.additions()))
    return longer


def inputs(network):
    cond = Condition.of_text(torch.randn(2, 3, 8))
    return torch.randn(2, *network.shape), torch.tensor([0.8, 0.5]), cond


@pytest.mark.parametrize("family", CONFIGS)
def test_a_second_time_changes_nothing_until_it_has_trained(family):
    network = random_network(family)
    longer, (x, sigma, cond) = extended(family, network), inputs(network)
    before = network(x, sigma, cond)
    out = longer(x, sigma, cond, sigma_end=sigma / 2)
    assert torch.equal(out, before)

    out.square().sum().backward()
    torch.optim.Adam([longer.interval_proj.weight], 0.01).step()
    assert (longer(x, sigma, cond, sigma_end=sigma / 2) - before).abs().max() > 1e-4
    assert torch.equal(longer(x, sigma, cond, sigma_end=sigma), before)
    assert torch.equal(longer(x, sigma, cond), before)


@pytest.mark.parametrize("family", ["dit", "wan"])
def test_a_networks_forward_mode_derivative_is_its_finite_difference(family):
    network = extended(family, random_network(family))
    torch.nn.init.normal_(network.interval_proj.weight)
    (x, sigma, cond), end = inputs(network), torch.tensor([0.3, 0.0])
    assert network.has_forward_mode
    exact, near = (
        time_derivative(lambda x, s: network(x, s, cond, sigma_end=end), x, sigma, x.flip(0), h)
        for h in (None, 1e-4)
    )
    assert (exact - near).norm() < 0.01 * exact.norm() and not exact.requires_grad


def test_a_fresh_flow_map_has_the_weights_of_a_fresh_flow():
    plain, longer = (
        dict(FAMILIES["dit"].initial_weights(DIT | own, 0)) for own in ({}, {"sigma_end": True})
    )
    assert not longer.pop("interval_proj.weight").any()
    torch.testing.assert_close(longer, plain, rtol=0, atol=0)


@pytest.mark.parametrize("name", [None, "blocks.0.modulation", "classes", "misspelt"])
def test_a_network_with_no_usable_time_embedding_is_refused_by_name(name, monkeypatch):
    monkeypatch.setattr(DiT, "time_embedding_name", name)
    with pytest.raises(UserError, match=r"A dit model cannot take .* DiT\.time_embedding_name"):
        empty_model("dit", DIT | {"sigma_end": True})
