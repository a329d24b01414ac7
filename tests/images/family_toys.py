"""Tiny random FLUX, SD3, SDXL, Sana and Z-Image pipelines. No two share their sizes."""

import diffusers
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers
from toys import clip

CHAT = "{% for message in messages %}<{{ message.content }}>{% endfor %}"


def byte_tokenizer(**settings):
    """A tokenizer that adds no special token, so an empty prompt is all padding."""
    words = ["<pad>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", **settings
    )


def clips(projections):
    """Two CLIPs that are 16 wide. One with a projection gives a pooled vector of that width."""
    parts = {}
    for end, projection in zip(("", "_2"), projections, strict=True):
        tokenizer, model = clip()
        model.config.update({"projection_dim": projection or 8, "num_hidden_layers": 2})
        kind = transformers.CLIPTextModelWithProjection if projection else type(model)
        parts |= {f"tokenizer{end}": tokenizer, f"text_encoder{end}": kind(model.config)}
    return parts


def t5(width):
    sizes = {"d_model": width, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 1}
    return transformers.T5EncoderModel(transformers.T5Config(vocab_size=257, **sizes))


def language_model(kind, layers):
    sizes = {"hidden_size": 12, "intermediate_size": 8, "head_dim": 4, "initializer_range": 0.3}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    return kind(kind.config_class(vocab_size=257, num_hidden_layers=layers, **sizes, **heads))


def vae(halvings, channels, **settings):
    return diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * (halvings + 1),
        up_block_types=("UpDecoderBlock2D",) * (halvings + 1),
        block_out_channels=(8,) * (halvings + 1),
        norm_num_groups=2,
        latent_channels=channels,
        **settings,
    )


def flux(dev):
    tokenizer, text_encoder = clip()
    return diffusers.FluxPipeline(
        tokenizer=tokenizer,
        text_encoder=text_encoder,
        tokenizer_2=byte_tokenizer(),
        text_encoder_2=t5(12),
        vae=vae(2 + dev, 2, scaling_factor=0.36, shift_factor=0.12),
        transformer=diffusers.FluxTransformer2DModel(
            in_channels=8,
            num_layers=1,
            num_single_layers=1,
            num_attention_heads=1,
            attention_head_dim=16,
            joint_attention_dim=12,
            pooled_projection_dim=16,
            axes_dims_rope=(4, 6, 6),
            guidance_embeds=dev,
        ),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(
            use_dynamic_shifting=dev, base_image_seq_len=4, max_image_seq_len=64
        ),
    )


def sd3(newer):
    """SD3 without T5, or 3.5 with it."""
    return diffusers.StableDiffusion3Pipeline(
        **clips((6, 10)),
        tokenizer_3=byte_tokenizer() if newer else None,
        text_encoder_3=t5(40) if newer else None,
        vae=vae(2, 3, scaling_factor=1.5, shift_factor=0.06),
        transformer=diffusers.SD3Transformer2DModel(
            sample_size=8,
            patch_size=2 if newer else 1,
            in_channels=3,
            out_channels=3,
            num_layers=2 if newer else 1,
            num_attention_heads=2,
            attention_head_dim=8,
            joint_attention_dim=40,
            caption_projection_dim=16,
            pooled_projection_dim=16,
            pos_embed_max_size=24,
            qk_norm="rms_norm" if newer else None,
            dual_attention_layers=(0,) * newer,
        ),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0),
    )


def sdxl(usual):
    statistics = {"latents_mean": [0.3, -0.2, 0.1, 0.5], "latents_std": [1.5, 0.7, 1.1, 2.0]}
    return diffusers.StableDiffusionXLPipeline(
        **clips((None, 10)),
        vae=vae(3 if usual else 2, 4, scaling_factor=1.3, **({} if usual else statistics)),
        unet=diffusers.UNet2DConditionModel(
            sample_size=8,
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
            block_out_channels=(8, 16),
            layers_per_block=1,
            norm_num_groups=4,
            cross_attention_dim=32,
            attention_head_dim=2,
            use_linear_projection=True,
            addition_embed_type="text_time",
            addition_time_embed_dim=4,
            projection_class_embeddings_input_dim=6 * 4 + 10,
        ),
        scheduler=(
            diffusers.EulerDiscreteScheduler if usual else diffusers.EulerAncestralDiscreteScheduler
        )(
            beta_start=0.00085,
            beta_end=0.012,
            beta_schedule="scaled_linear",
            timestep_spacing="leading" if usual else "trailing",
            steps_offset=1,
        ),
        force_zeros_for_empty_prompt=usual,
    )


def sana(usual):
    flow = {"use_flow_sigmas": True, "flow_shift": 3.0, "prediction_type": "flow_prediction"}
    blocks = {
        "block_out_channels": [8] * 3,
        "layers_per_block": [1] * 3,
        "qkv_multiscales": [[]] * 3,
    }
    return diffusers.SanaPipeline(
        tokenizer=byte_tokenizer(),
        text_encoder=language_model(transformers.Gemma2Model, 1),
        vae=diffusers.AutoencoderDC(
            latent_channels=4,
            scaling_factor=0.41,
            **{f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in blocks.items()},
        ),
        transformer=diffusers.SanaTransformer2DModel(
            sample_size=8,
            in_channels=4,
            out_channels=4 if usual else 8,
            num_layers=2,
            num_attention_heads=2,
            attention_head_dim=8,
            num_cross_attention_heads=2,
            cross_attention_head_dim=8,
            cross_attention_dim=16,
            caption_channels=12,
            **({} if usual else {"timestep_scale": 0.001, "interpolation_scale": 1}),
        ),
        scheduler=diffusers.DPMSolverMultistepScheduler(**flow)
        if usual
        else diffusers.FlowMatchEulerDiscreteScheduler(num_train_timesteps=500, shift=7.0),
    )


def z_image():
    transformer = diffusers.ZImageTransformer2DModel(
        in_channels=4,
        dim=16,
        n_layers=2,
        n_refiner_layers=1,
        n_heads=1,
        n_kv_heads=1,
        cap_feat_dim=12,
        axes_dims=[8, 4, 4],
        axes_lens=[128, 16, 16],
    )
    for token in (transformer.x_pad_token, transformer.cap_pad_token):
        torch.nn.init.normal_(token)
    return diffusers.ZImagePipeline(
        tokenizer=byte_tokenizer(chat_template=CHAT),
        text_encoder=language_model(transformers.Qwen3Model, 2),
        vae=vae(3, 4, scaling_factor=0.36, shift_factor=0.12),
        transformer=transformer,
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0),
    )


MAKERS = {
    "flux_dev": lambda: flux(dev=True),
    "flux_schnell": lambda: flux(dev=False),
    "sd3.5": lambda: sd3(newer=True),
    "sd3_no_t5": lambda: sd3(newer=False),
    "sdxl": lambda: sdxl(usual=True),
    "sdxl_other": lambda: sdxl(usual=False),
    "sana": lambda: sana(usual=True),
    "sana_other": lambda: sana(usual=False),
    "z_image": z_image,
}


def write_family(kind, folder):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        MAKERS[kind]().save_pretrained(folder)


def stock_pipeline(folder):
    absent = ("text_encoder_3", "tokenizer_3") if folder.name == "sd3_no_t5" else ()
    return diffusers.DiffusionPipeline.from_pretrained(folder, **dict.fromkeys(absent))
