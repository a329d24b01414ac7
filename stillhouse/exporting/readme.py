"""The README of an exported model."""

import re

from ..cards.card import ModelCard
from ..models.base import Denoiser
from ..sampling.samplers import FlowSampler
from ..sampling.scheduler import SchedulerSampler

_UNSTATED = "not stated"
_SAMPLES = {3: "images", 4: "videos"}  # by their axes
_AUDIO_PROMPTS = {"audio_lm": "a piano", "tts": "hello"}
_AUDIO_CODE = """import stillhouse
import torch

model = stillhouse.load(".")  # for a decoder of several bands, a list of all their folders
wav = model.decode(model.encode(torch.zeros(1, model.channels, model.sample_rate)))"""


def readme(
    card: ModelCard, stock_code: str | None, had_adapters: bool, denoiser: Denoiser | None = None
) -> str:
    sampler = card.build_sampler() if denoiser else None
    weights = "the EMA (the average over training)" if card.ema else "not an EMA"
    facts = [
        f"- Architecture: {_text(card.model_family)}",
        f"- Trained by: {f'solver={_text(card.solver)}' if card.solver else 'not Stillhouse'}",
        f"- Step: {card.step}",
        f"- Weights: {weights}",
        f"- Licence: {_text(card.license or _UNSTATED)}. Its parents' licences, below, apply too",
    ]
    if sampler:
        method = _text(sampler.name) if isinstance(sampler, SchedulerSampler) else sampler.method
        facts.append(f"- Sampler: {method}, {sampler.steps} step{'s' * (sampler.steps > 1)}")
    if denoiser and (sparsity := denoiser.sparsity) is not None:
        facts.append(f"- Attention: sparse ({sparsity:g}), with gates that diffusers would drop")
    if denoiser and denoiser.causal:
        facts.append("- Attention: causal, which diffusers does not run")
    if denoiser and denoiser.takes_sigma_end and not stock_code:
        facts.append("- A flow map, whose second time input diffusers lacks for this model")
    if plugin := (card.plugins or {}).get("family"):
        facts.append(f"- Needs the plug-in: {_text(plugin)}")
    if card.lora and card.base:
        where = "beside its base" if card.base.copy else f"for {_text(card.base.reference)}"
        facts.append(f"- LoRA: rank {card.lora.rank}, alpha {card.lora.alpha:g}, {where}")
    elif had_adapters:
        facts.append("- LoRA: merged into the weights")
    parts = [f"# {_text(card.name)}", "\n".join(facts), "## Use"]
    if stock_code:
        parts += [
            f"With {'diffusers' if sampler else 'transformers'}:",
            f"```python\n{stock_code}\n```",
        ]
        if isinstance(sampler, FlowSampler) and not card.family.takes_any_levels:
            parts.append(
                "That takes the released scheduler's steps. The scores are of Stillhouse's."
            )
        elif isinstance(sampler, FlowSampler) and sampler.method == "heun":
            parts.append("That takes Euler's steps. The scores are of Heun's.")
    parts += ["With Stillhouse:", f"```python\n{_own_code(card, denoiser)}\n```"]
    return "\n\n".join([*parts, "## Lineage", _lineage(card), "## Scores", _scores(card)]) + "\n"


def _own_code(card: ModelCard, denoiser: Denoiser | None) -> str:
    image = ""
    if denoiser:
        if denoiser.first_frame and denoiser.first_frame.as_channels:
            image = ', image="first_frame.png"'
        made, text = _SAMPLES.get(len(denoiser.shape), "points"), "a red apple"
        if denoiser.makes_sound:
            made, text = "clips", "a barking dog"
        prompts = [*card.classes[:1]] or ([text] if denoiser.takes == "text" else 1)
    elif card.family.task in _AUDIO_PROMPTS:
        made, prompts = "clips", [_AUDIO_PROMPTS[card.family.task]]
    else:
        return _AUDIO_CODE
    return (
        f'import stillhouse\n\n{made} = stillhouse.load(".").generate({prompts!r}, seed=0{image})'
    )


def _lineage(card: ModelCard) -> str:
    rows = [
        [role, parent.reference, str(parent.step), parent.sha256[:12], parent.license or _UNSTATED]
        for role, parent in card.parents.items()
    ]
    if link := card.encoders:
        rows.append(
            ["encoders", link.reference, "", (link.digest or "")[:12], link.license or _UNSTATED]
        )
    if not rows:
        return "It has no parent."
    return _table(["Role", "Model", "Step", "Hash", "Licence"], rows)


def _scores(card: ModelCard) -> str:
    rows = [
        [stage, name, "nan" if value is None else f"{value:.3f}"]
        for stage, scores in card.scores.items()
        for name, value in scores.items()
    ]
    if not rows:
        return "These weights have no scores."
    note = "`valid` chose the checkpoint; `evaluate` uses other noise. `a/b` is the baseline a's."
    for score, embedder in (card.embedders or {}).items():
        note += f" `{score}` is through {_text(embedder)}."
    return f"{note}\n\n{_table(['Stage', 'Score', 'Value'], rows)}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    """Escape a user's text, so that it stays text in Markdown."""
    return re.sub(r"[\\`*\[\]<>|&$~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
