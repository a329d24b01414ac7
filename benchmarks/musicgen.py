"""Guided top-k sampling of MusicGen's tokens, against transformers' `generate`.

Both sides have the same weights, and are given the embedded text. Neither decodes audio.
"""

import torch
import transformers

from stillhouse.base.condition import Condition
from stillhouse.models.musicgen.network import AudioLM, LMConfig
from stillhouse.models.musicgen.tokens import TokenSampler
from stillhouse.models.weights import fill

from .comparison import Comparison

CONFIG = LMConfig(32_000, 1, 2048, 4, 256, 6, 4, 1024, "none", 256, None)
CLIPS, FRAMES, TEXT_LENGTH = 2, 250, 16


def _parts(config, device):
    model, dtype = AudioLM(config), torch.bfloat16 if device.type == "cuda" else torch.float32
    fill(model, model.initial_weights(0))
    generator = torch.Generator().manual_seed(0)
    text = torch.randn(CLIPS, TEXT_LENGTH, config.text_width, generator=generator)
    return model.requires_grad_(False).to(device, dtype), text.to(device, dtype)


def ours(device, config=CONFIG, frames=FRAMES, top_k=250):
    model, text = _parts(config, device)
    while True:
        uniform = torch.rand(CLIPS, config.codebooks, frames, device=device)
        sampler, nothing = TokenSampler(guidance=3.0, top_k=top_k), uniform[..., :0].long()
        yield sampler(model, lambda _: Condition.of_text(text), nothing, uniform, frames)


def stock(device, config=CONFIG, frames=FRAMES, top_k=250):
    (model, text), c = _parts(config, device), config
    special = {"pad_token_id": c.cardinality, "bos_token_id": c.cardinality}
    sizes = {"hidden_size": c.width, "num_hidden_layers": c.depth, "ffn_dim": c.ffn}
    sizes |= {"vocab_size": c.cardinality, "num_attention_heads": c.heads}
    transformers.logging.set_verbosity_error()
    whole = transformers.MusicgenForConditionalGeneration(
        transformers.MusicgenConfig(
            text_encoder=transformers.T5Config(vocab_size=8, d_model=c.text_width, num_layers=1),
            audio_encoder=transformers.EncodecConfig(num_filters=2, hidden_size=2),
            decoder=sizes | special | {"num_codebooks": c.codebooks},
        )
    )
    whole.eval().to(text).decoder.load_state_dict(model.decoder.state_dict())
    whole.audio_encoder.decode = lambda codes, **_: transformers.utils.ModelOutput(
        audio_values=codes
    )
    del model
    texts = torch.cat([text, torch.zeros_like(text)])
    while True:
        yield whole.generate(
            encoder_outputs=transformers.modeling_outputs.BaseModelOutput(texts),
            attention_mask=texts.ne(0).any(dim=2).long(),
            input_ids=torch.zeros(CLIPS, TEXT_LENGTH, dtype=torch.long, device=device),
            max_new_tokens=frames + c.codebooks - 1,
            **{"do_sample": True, "guidance_scale": 3.0, "top_k": top_k},
            **special | {"decoder_start_token_id": c.cardinality},
        )[0]


def musicgen_generate():
    return Comparison(stock, ours)
