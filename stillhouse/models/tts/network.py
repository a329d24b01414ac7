"""OmniVoice's network: a text model, made bidirectional, that fills in the
masked tokens of a codec.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from ...base.rng import seed_from
from ..base import Network
from ..flex import trains_by_flex
from .documents import Documents
from .packed import Packed, TTSConfig

# Decoders in which attention alone mixes positions, with no cap on its logits.
BACKBONES = ("llama", "mistral", "qwen2", "qwen3", "smollm3")
_ATTENTION = "stillhouse_documents"


def _attend(
    module: nn.Module,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: None,
    *,
    scaling: float,
    documents: Documents,
    **_: Any,
) -> tuple[Tensor, None]:
    return documents.attend(q, k, v, scaling), None


transformers.AttentionInterface.register(_ATTENTION, _attend)


class SpeechModel(Network):
    Settings = TTSConfig
    lora_targets = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")

    def __init__(self, c: TTSConfig) -> None:
        super().__init__()
        if (kind := c.network.get("model_type")) not in BACKBONES:
            raise ValueError(f"its backbone is a {kind}, and not one of {', '.join(BACKBONES)}.")
        self.config, network = c, transformers.AutoConfig.for_model(**c.network)
        self.llm = transformers.AutoModel.from_config(
            network, attn_implementation=_ATTENTION, dtype=torch.float32
        )
        with torch.device("cpu"):  # its frequencies are in no file
            self.llm.rotary_emb = type(self.llm.rotary_emb)(network)
        width, books = network.hidden_size, range(c.codebooks)
        self.audio_embeddings = nn.ModuleList(nn.Embedding(c.cardinality + 1, width) for _ in books)
        self.audio_heads = nn.ModuleList(nn.Linear(width, c.cardinality, bias=False) for _ in books)

    def repeated_blocks(self) -> Sequence[nn.Module]:
        return list(self.llm.layers)

    def initial_weights(self, seed: int) -> Iterator[tuple[str, Tensor]]:
        for name, like in self.named_parameters():
            value = torch.full(like.shape, float(name.endswith("norm.weight")))
            if like.ndim > 1:
                generator = torch.Generator().manual_seed(seed_from(seed, name))
                value.normal_(0, self.llm.config.initializer_range, generator=generator)
            yield name, value

    def forward(self, x: Packed) -> list[Tensor]:
        """Predict each codebook's float32 logits [masked cells, cardinality], in row order."""
        tables = zip(self.audio_embeddings, x.codes.unbind(1), strict=True)
        audio = torch.stack([table(own) for table, own in tables]).sum(dim=0)
        embedded = self.llm.embed_tokens(x.text).index_copy(0, x.frames, audio)
        by_flex = trains_by_flex(audio.device, self.llm.layers[0].self_attn.head_dim)
        documents = Documents(x.lengths, audio.device, by_flex)
        hidden = self.llm(
            inputs_embeds=embedded[None],
            position_ids=x.positions[None],
            use_cache=False,
            documents=documents,
        ).last_hidden_state[0]
        heads = zip(self.audio_heads, x.wanted, strict=True)
        return [head(hidden.index_select(0, own)).float() for head, own in heads]
