"""diffusers' Wan, and the KV cache that a user would give it."""

import torch
import torch.nn.functional as F
from diffusers import WanTransformer3DModel

from stillhouse.cards.references import resolve


class Stock(torch.nn.Module):
    def __init__(self, card):
        super().__init__()
        saved = resolve(card)
        self.wan = WanTransformer3DModel(**saved.card.model_config["network"])
        self.wan.load_state_dict(dict(saved.tensors()))

    def forward(self, x, sigma, text):
        sigma = sigma if torch.is_tensor(sigma) else x.new_full((len(x),), sigma)
        return self.wan(x, 1000 * sigma, text).sample.float()


class Remembering:
    """An attention processor that keeps the text's keys and values, or those of past frames."""

    kept, keeps, mask = None, False, None

    def __call__(self, attention, x, text=None, mask=None, rope=None):
        def heads(t):
            return t.unflatten(2, (attention.heads, -1))

        def rotated(t):
            (a, b), cos, sin = t.unflatten(-1, (-1, 2)).unbind(-1), *(r[..., ::2] for r in rope)
            return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2).type_as(t)

        def project(t):
            return heads(attention.norm_k(attention.to_k(t))), heads(attention.to_v(t))

        q = heads(attention.norm_q(attention.to_q(x)))
        if text is None:
            k, v = project(x)
            q, k = rotated(q), rotated(k)
            if self.kept:
                k, v = torch.cat([self.kept[0], k], 1), torch.cat([self.kept[1], v], 1)
            self.kept = (k, v) if self.keeps else self.kept
        elif torch.is_grad_enabled():
            k, v = project(text)
        else:
            k, v = self.kept = self.kept or project(text)
        out = F.scaled_dot_product_attention(
            *(t.transpose(1, 2) for t in (q, k, v)), self.mask if text is None else None
        )
        return attention.to_out[0](out.transpose(1, 2).flatten(2))


class StockMasked(Stock):
    def __init__(self, card):
        super().__init__(card)
        self.wan.set_attn_processor({name: Remembering() for name in self.wan.attn_processors})

    def forward(self, x, sigmas, text, chunk_size):
        """Predict the velocity under the block-causal mask, with `sigmas` [B, frames]."""
        tokens = x[0, 0, 0].numel() // 4
        chunks = torch.arange(x.shape[2] * tokens, device=x.device) // (chunk_size * tokens)
        mask = chunks[:, None] >= chunks
        for processor in self.wan.attn_processors.values():
            processor.mask = mask
        return super().forward(x, sigmas.repeat_interleave(tokens, dim=1), text)


class StockCausal(Stock):
    def __init__(self, card):
        super().__init__(card)
        self.wan.rope.register_forward_pre_hook(self._with_the_past)
        self.wan.rope.register_forward_hook(self._of_the_chunk)
        self.restart()

    def restart(self):
        self.done = 0
        self.wan.set_attn_processor({name: Remembering() for name in self.wan.attn_processors})

    @torch.no_grad()
    def commit(self, clean, text):
        for processor in (processors := self.wan.attn_processors.values()):
            processor.keeps = True
        self(clean, 0.0, text)
        for processor in processors:
            processor.keeps = False
        self.done += clean.shape[2]

    def _with_the_past(self, rope, inputs):
        (_, _, frames, *sides), self._tokens = inputs[0].shape, inputs[0][0, 0].numel() // 4
        return torch.empty(0, 0, self.done + frames, *sides)  # it reads the shape alone

    def _of_the_chunk(self, rope, inputs, tables):
        return [table[:, -self._tokens :] for table in tables]
