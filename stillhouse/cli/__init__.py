"""The `stillhouse` command. Each subcommand imports its own machinery, so `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..base.errors import UserError
from .repeats import NoRepeats

app = typer.Typer(
    help="Prepare data for `dora run`, run its sweeps locally, and use the models it trains.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


Ref = Annotated[
    str, typer.Argument(help="A run's folder, a checkpoint, a card, //sig/SIG or //pretrained/ID.")
]
Step = Annotated[int | None, typer.Option(help="A checkpoint other than the best.")]
Overrides = Annotated[list[str] | None, typer.Argument(help="Overrides, as for `dora run`.")]
Transformer = Annotated[
    Path | None, typer.Option(help="A single-file checkpoint in place of the denoiser.")
]
_CARDS = "Default: the card's."


@app.command(cls=NoRepeats)
def sample(
    ref: Ref,
    output: Annotated[
        str, typer.Option("--output", "-o", help="A PNG, MP4 or audio file, or a FOLDER/.")
    ],
    prompt: Annotated[
        list[str] | None, typer.Option(help="A caption, a text or a class's name. Repeatable.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="Samples for each prompt, or in all.")] = 1,
    seed: Annotated[
        int | None,
        typer.Option(help="Default: 0. In a folder, each prompt's first; by default, its own."),
    ] = None,
    prompts_file: Annotated[
        Path | None, typer.Option(help="Folders. A list of prompts, or of texts and voices.")
    ] = None,
    part: Annotated[
        str | None, typer.Option(help="Folders. I/N makes the I-th of N shares, from 0.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="Folders. Default: by the samples' size.")
    ] = None,
    names: Annotated[
        Literal["vbench", "geneval"] | None,
        typer.Option(case_sensitive=False, help="Folders. Name the files for a benchmark."),
    ] = None,
    steps: Annotated[int | None, typer.Option(help=_CARDS)] = None,
    guidance: Annotated[float | None, typer.Option(help=_CARDS)] = None,
    height: Annotated[int | None, typer.Option(help=_CARDS)] = None,
    width: Annotated[int | None, typer.Option(help=_CARDS)] = None,
    negative_prompt: Annotated[
        str | None, typer.Option("--negative-prompt", "--negative_prompt")
    ] = None,
    step: Step = None,
    device: str = "auto",
    dtype: str = "float32",
    lora: Annotated[Path | None, typer.Option(help="A LoRA file that diffusers reads.")] = None,
    transformer: Transformer = None,
    frames: Annotated[int | None, typer.Option(help=_CARDS)] = None,
    image: Annotated[
        list[Path] | None,
        typer.Option(help="Videos. The picture to start from: one for all prompts, or one each."),
    ] = None,
    guidance_2: Annotated[
        float | None,
        typer.Option("--guidance-2", help="For a low-noise expert. Default: as --guidance."),
    ] = None,
    audio_prompt: Annotated[
        Path | None,
        typer.Option(
            "--audio-prompt",
            "--audio_prompt",
            help="A file to continue, or for a codec to reconstruct.",
        ),
    ] = None,
    duration: Annotated[float | None, typer.Option(help="Seconds of audio.")] = None,
    melody: Annotated[Path | None, typer.Option(help="A file whose tune to follow.")] = None,
    temperature: Annotated[float | None, typer.Option(help=_CARDS)] = None,
    top_k: Annotated[int | None, typer.Option("--top-k", "--top_k", help=_CARDS)] = None,
    top_p: Annotated[float | None, typer.Option("--top-p", "--top_p", help=_CARDS)] = None,
    voice: Annotated[Path | None, typer.Option(help="A recording whose voice to take.")] = None,
    voice_text: Annotated[
        str | None, typer.Option("--voice-text", "--voice_text", help="The words of --voice.")
    ] = None,
    language: Annotated[
        str | None, typer.Option(help="A language id of the training data.")
    ] = None,
    instruct: Annotated[str | None, typer.Option(help="How to speak.")] = None,
    speed: Annotated[float | None, typer.Option(help="2 is twice as fast.")] = None,
) -> None:
    """Write samples into a folder, a file each, or into one PNG or MP4 file, or audio files."""
    from .bulk import FolderOptions, is_folder, write_folder
    from .sample import write_samples

    weights = {"lora": lora, "transformer": transformer}
    loading = {"step": step, "device": device, "dtype": dtype, **weights}
    sampling = {
        "seed": seed,
        "steps": steps,
        "guidance": guidance,
        "height": height,
        "width": width,
        "frames": frames,
        "image": image[0] if image and len(image) == 1 else image or None,
        "guidance_2": guidance_2,
        "audio_prompt": audio_prompt,
        "negative_prompt": negative_prompt,
        "duration": duration,
        "melody": melody,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "voice": voice,
        "voice_text": voice_text,
        "language": language,
        "instruct": instruct,
        "speed": speed,
    }
    if image and len(image) > 1 and (prompts_file or len(image) != len(prompt or ())):
        raise UserError("Give one --image for all prompts, or one for each --prompt.")
    options = FolderOptions(prompts_file, part, batch_size, names)
    if is_folder(output, options):
        return write_folder(ref, prompt or [], count, Path(output), loading, sampling, options)
    write_samples(ref, prompt or [], count, Path(output), loading, sampling)


@app.command(cls=NoRepeats)
def encode(
    ref: Ref,
    source: Annotated[Path, typer.Argument(help="A recording of any length.")],
    out: Annotated[Path, typer.Argument(help="The file of codes to write.")],
    codebooks: Annotated[
        int | None, typer.Option(min=1, help="Keep the first so many. Default: all.")
    ] = None,
    device: str = "auto",
) -> None:
    """Compress a recording into a codec's packed codes."""
    from . import codes

    codes.encode(ref, source, out, codebooks, device)


@app.command(cls=NoRepeats)
def decode(
    ref: Ref,
    source: Annotated[Path, typer.Argument(help="A file from `stillhouse encode`.")],
    out: Annotated[Path, typer.Argument(help="A WAV, FLAC, Ogg or MP3 file.")],
    device: str = "auto",
) -> None:
    """Turn packed codes back into a recording, with the codec that made them."""
    from . import codes

    codes.decode(ref, source, out, device)


@app.command(cls=NoRepeats)
def evaluate(
    ref: Annotated[
        str, typer.Argument(help="A run's folder, one of its checkpoints or //sig/SIG.")
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(help="Such as dataset.evaluate.num_samples=512 or sampler.steps=8."),
    ] = None,
    step: Step = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the stored row.")] = False,
) -> None:
    """Score a run's model, and add the result to its scores.jsonl."""
    from .evaluate import print_evaluation

    print_evaluation(ref, overrides or [], step, as_json)


@app.command()
def prepare(
    kind: Annotated[Literal["images", "videos", "audio", "speech"], typer.Argument()],
    source: Annotated[Path, typer.Argument(help="A folder, a table, a tar or a Parquet file.")],
    out: Annotated[Path, typer.Argument(help="A new folder, or one to go on with.")],
    size: Annotated[
        int | None, typer.Option(min=1, help="In pixels. Default: --encode's, or else 32.")
    ] = None,
    buckets: Annotated[
        bool,
        typer.Option(
            "--buckets",
            help="Keep aspect ratios at the area of --size, and lengths up to --frames.",
        ),
    ] = False,
    pad: Annotated[bool, typer.Option("--pad", help="Pad, and do not crop.")] = False,
    labels: Annotated[
        Literal["captions", "classes", "none"] | None, typer.Option(help="Default: what is there.")
    ] = None,
    encode: Annotated[
        str | None,
        typer.Option("--encode", "--codec", help="The model whose latents or tokens to store."),
    ] = None,
    device: str = "auto",
    height: Annotated[int | None, typer.Option(min=1, help="Default: as --size.")] = None,
    width: Annotated[int | None, typer.Option(min=1, help="Default: as --size.")] = None,
    frames: Annotated[
        int | None, typer.Option(min=1, help="Videos. Default: --encode's, or else 9.")
    ] = None,
    fps: Annotated[
        float | None, typer.Option(min=0.01, help="Videos. Default: --encode's, or else 8.")
    ] = None,
    negative_prompt: Annotated[
        str | None, typer.Option(help="Videos. What guidance will steer away from.")
    ] = None,
    part: Annotated[
        str | None, typer.Option(help="Videos. I/N does the I-th of N shares, from 0.")
    ] = None,
    captions: Annotated[
        str | None, typer.Option(help="Their table, their folder, or their suffix, such as .txt.")
    ] = None,
    file_column: Annotated[
        str | None, typer.Option(help="The column that names the files: its name or number.")
    ] = None,
    text_column: Annotated[
        str | None, typer.Option(help="The column of captions, or a JSON sidecar's key.")
    ] = None,
) -> None:
    """Turn your own files into data for the `dset` of that name."""
    from ..data.sources.media import Choices
    from .prepare import VideoOptions, write_audio, write_images, write_speech, write_videos

    choices = Choices(labels, captions, file_column, text_column)
    options = VideoOptions(height, width, frames, fps, negative_prompt, part)
    if size and height and width and kind in ("images", "videos"):
        print("Warning: --size has no effect beside --height and --width.", file=sys.stderr)
    if kind == "videos":
        return write_videos(source, out, size, pad, choices, encode, device, options, buckets)
    unused = options._asdict()
    if kind == "images":
        del unused["height"], unused["width"]
    else:
        unused |= {"size": size, "pad": pad or None, "buckets": buckets or None}
    if kind == "speech":
        unused |= {"labels": labels}
    if kind == "audio":
        unused |= {"encode": encode}
    for name, value in unused.items():
        if value is not None:
            raise UserError(f"--{name.replace('_', '-')} does not apply to {kind}.")
    if kind == "audio":
        return write_audio(source, out, choices)
    if kind == "speech":
        return write_speech(source, out, choices, encode, device)
    write_images(
        source, out, (height or size, width or size), pad, choices, encode, device, buckets
    )


@app.command()
def job(
    file: Annotated[Path, typer.Argument(help="A workload's description, in JSON or YAML.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print Dora's command.")] = False,
    slurm: Annotated[bool, typer.Option("--slurm", help="Submit it, and follow its log.")] = False,
    output_dir: Annotated[
        Path | None, typer.Option(help="Dora's folder. Default: $STILLHOUSE_DIR, or ./outputs.")
    ] = None,
) -> None:
    """Run a text-to-video workload as a Dora run."""
    from .job import run_job

    run_job(file, dry_run, slurm, output_dir)


@app.command()
def export(
    ref: Ref,
    out: Annotated[Path, typer.Argument(help="A new folder.")],
    step: Step = None,
    merge: Annotated[bool, typer.Option("--merge", help="Fold LoRA into the weights.")] = False,
    adapter_only: Annotated[
        bool, typer.Option("--adapter-only", help="Write the LoRA without its base.")
    ] = False,
    transformer: Transformer = None,
) -> None:
    """Write a folder that holds all that a model needs, for diffusers where it is theirs."""
    from ..cards.references import resolve
    from ..cards.single_file import with_lineage, with_transformer
    from ..cards.stray_loras import warn_of_stray_loras
    from ..exporting.folder import export, export_adapter

    if adapter_only and merge:
        raise UserError("--merge leaves no adapter for --adapter-only to write. Give one of them.")
    saved = resolve(ref, step)
    warn_of_stray_loras(saved, "The export leaves it out.")
    if transformer:
        saved = with_lineage(with_transformer(saved, transformer), saved)
    if adapter_only:
        export_adapter(saved, out)
    else:
        export(saved, out, merge)
    print(out)


@app.command(cls=NoRepeats)
def score(
    folder: Annotated[Path, typer.Argument(help="Pictures, clips or sounds, at any depth.")],
    against: Annotated[Path, typer.Option(help="A folder of real ones, or prepared data.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    features: Annotated[
        str | None,
        typer.Option(
            help="A model's hub id or folder, or Inception's weights file for FID. "
            "Default: DINOv2, or Whisper for sounds."
        ),
    ] = None,
    captions: Annotated[
        str | None, typer.Option(help="As for `prepare`. Default: samples.jsonl, or what is there.")
    ] = None,
    clip_model: Annotated[str | None, typer.Option(help="For CLIP score, or `none`.")] = None,
    asr_model: Annotated[
        str | None, typer.Option(help="A Whisper for word errors, or `none`.")
    ] = None,
    speaker_model: Annotated[
        str | None, typer.Option(help="An x-vector model for speaker similarity, or `none`.")
    ] = None,
    fps: Annotated[
        float | None,
        typer.Option(min=0.01, max=1000, help="Clips. Default: the slower folder's usual rate."),
    ] = None,
    device: str = "auto",
) -> None:
    """Score any pictures, clips or sounds against real ones."""
    from .score import print_scores

    models = {"clip_model": clip_model, "asr_model": asr_model, "speaker_model": speaker_model}
    print_scores(
        folder, against, as_json, device, features=features, captions=captions, fps=fps, **models
    )


@app.command()
def fetch(overrides: Overrides = None) -> None:
    """Download every model that a run needs, for offline nodes."""
    from ..config.compose import compose
    from ..config.literals import literal_overrides
    from ..engine.display import logging_to
    from ..launch.fetch import fetch
    from ..launch.parents import parents_of

    run = compose(literal_overrides(overrides or []))
    with logging_to(None):
        found = dict(item for each in (run, *parents_of(run).values()) for item in fetch(each.cfg))
    print(
        "\n".join(f"{name}: {folder}" for name, folder in found.items())
        or "This run needs no model."
    )


@app.command()
def plan(
    overrides: Overrides = None,
    gpus: Annotated[int, typer.Option(min=1)] = 1,
    gpu_memory: Annotated[float, typer.Option(min=1e-6, help="Each GPU's memory, in GB.")] = 80,
) -> None:
    """Predict a run's memory and FLOPs, with no weights and no GPU."""
    from ..config.literals import literal_overrides
    from ..planning.advice import describe

    for line in describe(literal_overrides(overrides or []), gpus, gpu_memory):
        print(line, flush=True)


@app.command()
def report(
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")],
    refs: Annotated[list[str] | None, typer.Argument(help="Runs, or other models.")] = None,
    grid: Annotated[str | None, typer.Option(help="Every run of this sweep.")] = None,
) -> None:
    """Write one page that compares runs: settings, scores, curves, samples and their cost."""
    from .report import write_report

    write_report(refs or [], grid, output)


@app.command()
def grid(
    name: Annotated[str, typer.Argument(help="A shipped grid, or one in $STILLHOUSE_HOME/grids.")],
    local: Annotated[bool, typer.Option("--local", help="Run on this computer.")] = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Runs at a time. Default: one a GPU, or one a core.")
    ] = None,
) -> None:
    """Run a sweep to its end without SLURM."""
    if not local:
        raise UserError(f"A grid needs --local to run here. For SLURM, use `dora grid {name}`.")
    from ..launch.local import run_locally

    raise typer.Exit(run_locally(name, jobs))


@app.command(cls=NoRepeats)
def runs(
    filters: Annotated[
        list[str] | None, typer.Argument(help="Such as solver=dmd, seed=1 or state=finished.")
    ] = None,
    grid: Annotated[str | None, typer.Option(help="Only the runs of this sweep.")] = None,
    sort: Annotated[str | None, typer.Option(help="A score, best first, or `bytes`.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List runs with their state, overrides, scores and size."""
    from .runs import list_runs

    list_runs(filters or [], grid, sort, as_json)


@app.command()
def prune(
    refs: Annotated[list[str], typer.Argument(help="Runs: their folders or signatures.")],
    yes: Annotated[bool, typer.Option("--yes", help="Delete it. Default: only say what.")] = False,
) -> None:
    """Free the disk of finished runs' training state. Their weights and results stay."""
    from .prune import prune_runs

    prune_runs(refs, yes)


def main() -> None:
    try:
        app()
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
