"""Z-Image's transformer. Its time is 1 - sigma, and it predicts data - noise."""

import math

import torch
from diffusers import ZImageTransformer2DModel
from diffusers.models.transformers.transformer_z_image import SEQ_MULTI_OF
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake

from ...base.condition import Condition
from ...base.errors import UserError
from ..adapted import AdaptedConfig, tapping
from ..flow_transformer import FlowTransformer

_RELEASED_SIDE = 128  # 1024 pixels
_MAX_TOKENS = 512


class ZImage(FlowTransformer, ZImageTransformer2DModel):  # type: ignore[misc]
    layers: nn.ModuleList
    text_length: int
    time_embedding_name = "t_embedder"

    def __init__(self, settings: AdaptedConfig) -> None:
        self.adapt(ZImageTransformer2DModel, settings)
        config = self.config
        if config.siglip_feat_dim:
            raise ValueError("it reads pictures too, as Z-Image Omni does, which is not supported.")
        usual = [min(_RELEASED_SIDE, 2 * patches) for patches in config.axes_lens[1:]]
        self.shape = (config.in_channels, *(settings.size or usual))
        self.max_sides = [count * self.size_multiple for count in config.axes_lens[1:]]
        self.text_width = config.cap_feat_dim
        # On the first axis of positions, a text begins at 1 and is padded. The image comes next.
        room = (config.axes_lens[0] - 2) // SEQ_MULTI_OF * SEQ_MULTI_OF
        self.text_length = min(_MAX_TOKENS, room)
        self.feature_width, self.feature_count = config.dim, config.n_layers

    def forward(
        self, x: Tensor, sigma: Tensor, cond: Condition, *, features: list[Tensor] | None = None
    ) -> Tensor:
        self.check_patches(x, self.config.axes_lens[1:], "axes_lens")
        patches = math.prod(x.shape[2:]) // 4  # which come before the text
        with tapping(list(self.layers), features, lambda tokens: tokens[:, :patches]):
            outputs = ZImageTransformer2DModel.forward(
                self,
                list(x.to(self.dtype).contiguous()[:, :, None]),
                1 - sigma * (self.last_timestep / 1000),
                self._unpadded(cond),
            ).sample
        return -torch.stack(outputs)[:, :, 0].float()

    def _unpadded(self, cond: Condition) -> list[Tensor]:
        texts, mask = cond["text"].to(self.dtype), cond["text_mask"]
        if is_fake(mask):  # a plan's tensors have no values
            return list(texts)
        lengths = mask.sum(dim=1).clamp_min(1).tolist()
        if max(lengths) > self.text_length:
            raise UserError(
                f"A prompt has {max(lengths)} tokens, and this model reads {self.text_length}."
            )
        return [text[:length] for text, length in zip(texts, lengths, strict=True)]
