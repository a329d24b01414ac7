"""What to write in place of AudioCraft's overrides."""

from fnmatch import fnmatchcase

_KEYS = {
    "transformer_lm.dim": "model.width",
    "transformer_lm.num_layers": "model.depth",
    "transformer_lm.num_heads": "model.heads",
    "transformer_lm.n_q": "n_q",
    "compression_model_n_q": "n_q",
    "conditioners.description.t5.name": "model.text_encoder",
    "conditioners.description.t5.word_dropout": "dataset.train.word_dropout",
    "attribute_dropout.wav.self_wav": "classifier_free_guidance.melody_dropout",
    "classifier_free_guidance.inference_coef": "sampler.guidance",
    "generate.lm.temp": "sampler.temperature",
    "generate.lm.top_k": "sampler.top_k",
    "generate.lm.top_p": "sampler.top_p",
    "generate.lm.gen_duration": "dataset.generate.segment_duration",
    **{f"seanet.{k}": f"model.{k}" for k in ("ratios", "n_filters", "lstm", "dimension", "causal")},
    "encodec.causal": "model.causal",
    "encodec.sample_rate": "sample_rate",
    "encodec.channels": "channels",
    "rvq.threshold_ema_dead_code": "rvq.dead_share",
    "schedule.num_steps": "diffusion.num_steps",
    **{f"schedule.beta_{k}": f"diffusion.beta_{k}" for k in ("t0", "t1", "exp")},
    "logging.log_updates": "logging.every",
    "transformer_lm.checkpointing": "activation_checkpointing",
    "efficient_attention_backend": "kernels.attention",
    "metrics.kld.passt.*": "metrics.kld.model",
    "metrics.text_consistency.clap.*": "metrics.text_consistency.model",
    "metrics.fad.tf.*": "metrics.fad.model",
    "label": "wandb.name",
}
_ADVICE = {
    "model/lm/model_scale": "Write model=lm/small, model=lm/medium or model=lm/large.",
    "conditioner": "Text is the default. For melodies too, write model.melody=true.",
    "conditioners.self_wav.*": "For melodies, write model.melody=true.",
    "interleave_stereo_codebooks.*": "For stereo, write channels=2.",
    "transformer_lm.card": "The codec decides it. Leave it out.",
    "codebooks_pattern.*": "The pattern is always the delay pattern. Leave it out.",
    "generate.lm.use_sampling": "For greedy decoding, write sampler.temperature=0.",
    "generate.lm.*": "See generate.prompts, and the flags of `stillhouse sample`.",
    "checkpoint.save_every": "Every epoch is saved. checkpoint.every adds saves, in updates.",
    "checkpoint.save_last": "The last checkpoint is always saved. Leave it out.",
    "checkpoint.keep_every_states": "See checkpoint.keep_last, and `stillhouse prune`.",
    "evaluate.every": "Each epoch is validated, and the end evaluated. See `stillhouse evaluate`.",
    "evaluate.num_workers": "Only training has workers: dataset.num_workers.",
    "generate.num_workers": "Only training has workers: dataset.num_workers.",
    "generate.audio.*": "`stillhouse sample` writes WAV, FLAC, Ogg or MP3, by its suffix.",
    "cache.write*": "With cache.use=true, a run fills its cache as it trains.",
    "*dtype": "autocast=true trains in bfloat16, and there is no other half precision.",
    "fsdp.sharding_strategy": "See fsdp.shard_size.",
    "deadlock.*": "parallel.timeout_s is how long a process waits for the others.",
    "show": "`stillhouse plan` gives a run's sizes.",
    "optim.eager_sync": "It has no counterpart. Leave it out.",
    "mp_start_method": "It has no counterpart. Leave it out.",
    "transformer_lm.*": "The model's keys are model.width, model.depth and model.heads.",
}
_GROUPS = {
    "solver=musicgen/*stereo*": "solver=musicgen model=lm/small channels=2",
    "solver=musicgen/*melody*": "solver=musicgen model=lm/small model.melody=true",
    "solver=musicgen/*": "solver=musicgen model=lm/small",
    "solver=audiogen/*": "solver=audiogen model=lm/medium",
    **{
        f"solver=compression/*{r}": f"solver=compression model=seanet/{r}"
        for r in ("16khz", "32khz")
    },
    "solver=compression/*": "solver=compression model=seanet/24khz",
    "solver=diffusion/*": "solver=diffusion model=unet/base",
    "dset=audio/*": "dset=audio datasource.train=PATH",
    "dset=internal/*": "dset=audio datasource.train=PATH",
}


def hint_for_key(key: str) -> str | None:
    """A sentence or two on one of AudioCraft's keys. None for any other key."""
    hints = {pattern: f"Did you mean {ours!r}?" for pattern, ours in _KEYS.items()} | _ADVICE
    return next((hint for pattern, hint in hints.items() if fnmatchcase(key, pattern)), None)


def hint_for_choice(group: str, name: str) -> str | None:
    """A sentence on one of AudioCraft's solvers or data sets. None for any other choice."""
    found = (ours for pattern, ours in _GROUPS.items() if fnmatchcase(f"{group}={name}", pattern))
    return (ours := next(found, None)) and f"In place of AudioCraft's, write {ours}."
