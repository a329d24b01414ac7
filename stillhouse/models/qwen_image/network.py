"""Qwen-Image's transformer, on latents [B, 16, H, W] that it packs in patches of 2x2."""

from collections.abc import Sequence

from diffusers import QwenImageTransformer2DModel
from torch import Tensor, nn

from ...base.condition import Condition
from ..adapted import AdaptedConfig, tapping
from ..flow_transformer import PackedTransformer, pack, unpack

_RELEASED_SIZE = (128, 128)  # 1024 pixels


class QwenImage(PackedTransformer, QwenImageTransformer2DModel):  # type: ignore[misc]
    inner_dim: int
    transformer_blocks: nn.ModuleList

    guides_below_one = True

    def __init__(self, settings: AdaptedConfig) -> None:
        self.adapt(QwenImageTransformer2DModel, settings)
        self.shape = (self.config.in_channels // 4, *(settings.size or _RELEASED_SIZE))
        self.text_width = self.config.joint_attention_dim
        self.feature_width, self.feature_count = self.inner_dim, self.config.num_layers

    def forward(
        self, x: Tensor, sigma: Tensor, cond: Condition, *, features: list[Tensor] | None = None
    ) -> Tensor:
        count, _, height, width = x.shape
        with tapping(self.repeated_blocks(), features, lambda streams: streams[1]):
            tokens = QwenImageTransformer2DModel.forward(
                self,
                hidden_states=pack(x).to(self.dtype),
                encoder_hidden_states=cond["text"].to(self.dtype),
                encoder_hidden_states_mask=cond["text_mask"],
                timestep=sigma * (self.last_timestep / 1000),
                img_shapes=[[(1, height // 2, width // 2)]] * count,
            ).sample
        return unpack(tokens, height).float()

    def repeated_blocks(self) -> Sequence[nn.Module]:
        return list(self.transformer_blocks)

    def guide(self, with_cond: Tensor, without: Tensor, w: float) -> Tensor:
        """Guide as the stock pipeline does: each token keeps its conditional velocity's length."""
        tokens = pack(super().guide(with_cond, without, w))
        lengths = [t.norm(dim=-1, keepdim=True) for t in (pack(with_cond), tokens)]
        return unpack(tokens * lengths[0] / lengths[1].clamp_min(1e-12), with_cond.shape[-2])
