"""`stillhouse sample -o FOLDER/`: makes many samples in batches, and writes a file for each."""

import logging
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..base.errors import UserError
from ..base.once import remembering
from ..base.progress import showing_progress
from ..cards.references import resolve
from ..cards.single_file import single_file_path
from ..data.prompts import Prompt
from ..data.skips import some_of
from ..engine.display import logging_to
from ..modalities.kinds import modality_of_pipeline
from ..modalities.modality import Modality
from ..models.lora_files import lora_path
from ..pipelines.calls import Seeds
from ..pipelines.loading import load
from ..pipelines.sample_folder import LISTING, SampleFolder
from ..pipelines.sample_plan import Names, Request, Sample, notes_of, plan
from .parts import parse_part

logger = logging.getLogger(__name__)

_FILE_SUFFIX = re.compile(r"\.[A-Za-z][A-Za-z0-9]{2,3}")  # unlike that of `guidance_1.5`
_LISTING_SHARE = 0.02  # of the time, at most, goes to keeping samples.jsonl up to date


class FolderOptions(NamedTuple):
    prompts_file: Path | None = None
    part: str | None = None
    batch_size: int | None = None
    names: Names | None = None


def is_folder(output: str, options: FolderOptions) -> bool:
    """Whether `--output`, as it was typed, names a folder. A file takes none of `options`."""
    if not output:
        raise UserError("--output is empty. Name a file or a folder.")
    path = Path(output).expanduser()
    if output.endswith("/") or path.is_dir() or not _FILE_SUFFIX.fullmatch(path.suffix):
        return True
    for name, value in options._asdict().items():
        if value is not None:
            raise UserError(
                f"{_flag(name)} needs a folder, and {output} names a file. End --output in /."
            )
    return False


def write_folder(
    ref: str,
    prompts: list[str],
    count: int,
    output: Path,
    loading: dict[str, Any],
    sampling: dict[str, Any],
    options: FolderOptions,
) -> None:
    output, (part, parts) = output.expanduser(), parse_part(options.part)
    if output.exists() and not output.is_dir():
        raise UserError(f"{output} is a file. Name a folder.")
    flags = {key: value for key, value in sampling.items() if value is not None}
    flags |= {k: _existing(v, k) for k, v in flags.items() if isinstance(v, Path)}
    each = {k: [_existing(path, k) for path in v] for k, v in flags.items() if isinstance(v, list)}
    flags = {key: value for key, value in flags.items() if key not in each}
    listed = _existing(options.prompts_file, "prompts_file") if options.prompts_file else None
    finders = {"lora": lora_path, "transformer": single_file_path}
    weights: dict[str, Any] = {k: find(loading[k]) for k, find in finders.items() if loading.get(k)}
    settings = flags | weights | {"dtype": loading["dtype"], "names": options.names}
    seed = flags.pop("seed", None)

    with logging_to(None), remembering():
        saved = resolve(ref, loading["step"])
        pipe = load(saved.card, device=loading["device"], dtype=loading["dtype"], **weights)
        modality = modality_of_pipeline(pipe)
        modality.check_options(pipe, flags | each)
        requests = _requests(modality, pipe, prompts, listed, flags, each, seed, options.names)
        total = count * (len(requests) if prompts or listed else 1)
        samples = plan(requests, total, seed, options.names, modality.sample_suffix)
        settings = {_flag(key): value for key, value in settings.items() if value is not None}
        folder = SampleFolder(output, saved, settings, samples, notes_of(samples, options.names))
        folder.check()
        _warn_of_other_files(output, samples, modality.sample_suffix)

        share, made = samples[part::parts], folder.made()
        missing = [sample for sample in share if sample.file not in made]
        _make(modality, pipe, list(_batches(modality, pipe, missing, options.batch_size)), folder)
        if (done := folder.write_listing()) == total:
            folder.clear_partial_files()

    kept = len(share) - len(missing)
    print(
        f"{output}{f', part {part}/{parts}' * (parts > 1)}: made {len(missing):,} sample(s)"
        f"{f', and kept {kept:,} that were there' * (kept > 0)}. {output / LISTING} lists "
        + (f"all {total:,}." if done == total else f"{done:,} of {total:,} so far.")
    )


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _existing(path: Path, option: str) -> Path:
    if not (path := path.expanduser()).is_file():
        raise UserError(f"{_flag(option)} names {path}, which is not a file.")
    return path


def _requests(
    modality: Modality,
    pipe: Any,
    prompts: list[str],
    listed: Path | None,
    flags: Mapping[str, Any],
    each: Mapping[str, Sequence[Path]],  # the flags that have a value for each of `prompts`
    seed: int | None,
    names: Names | None,
) -> list[Request]:
    """Gather the prompts with their options, and check them all before any is sampled."""
    if not (prompts or listed):
        prompts = list(modality.default_prompts(pipe))
    requests = [
        Request(Prompt(text, "--prompt"), {**flags, **{k: v[n] for k, v in each.items()}})
        for n, text in enumerate(prompts)
    ]
    for request in requests:
        modality.check_prompt(pipe, request.prompt.caption, request.options)
        if names and not request.prompt.caption:
            raise UserError(f"--names {names} needs prompts, and none that is empty.")
    columns, overridden = modality.columns(pipe), set[str]()
    used = None if names == "geneval" else ("seed", *columns)
    for prompt in modality.read_list(listed, used) if listed else ():
        cells = {option: prompt.value_of(column) for column, option in columns.items()}
        own = {option: value for option, value in cells.items() if value is not None}
        name = prompt.cells.get("id") if modality.named_by_id else None
        requests.append(request := Request(prompt, {**flags, **own}, _seed_of(prompt), name))
        overridden |= {key for key, value in flags.items() if request.options[key] != value}
        if None not in (seed, request.seed):
            overridden.add("seed")
        try:
            modality.check_prompt(pipe, prompt.caption, request.options)
        except UserError as error:
            raise UserError(f"{prompt.where}: {error}") from None
    for key in sorted(overridden):
        logger.warning("Rows of %s set their own %s, in place of %s.", listed, key, _flag(key))
    return requests


def _seed_of(prompt: Prompt) -> int | None:
    if (cell := prompt.cells.get("seed")) is None or not (text := str(cell).strip()):
        return None
    if not (found := re.fullmatch(r"(-?[0-9]{1,30})(\.0)?", text)):
        raise UserError(f"{prompt.where}: seed must be a whole number, not {cell!r:.60}.")
    return int(found[1])


def _warn_of_other_files(output: Path, samples: Sequence[Sample], suffix: str) -> None:
    alike = {path.name for path in output.glob("[!.]*") if path.suffix.lower() == suffix}
    if others := sorted(alike - {sample.file for sample in samples}):
        logger.warning("%s also holds %s, which %s leaves out.", output, some_of(others), LISTING)


def _shared_options(modality: Modality, sample: Sample) -> dict[str, Any]:
    return {k: v for k, v in sample.request.options.items() if k not in modality.per_sample}


def _batches(
    modality: Modality, pipe: Any, samples: Sequence[Sample], size: int | None
) -> Iterator[list[Sample]]:
    """Group the samples that one call can make together."""
    alike = defaultdict(list)
    for sample in samples:
        alike[frozenset(_shared_options(modality, sample).items())].append(sample)
    for options, group in alike.items():
        most = size or modality.batch_size(pipe, dict(options))
        yield from (group[start : start + most] for start in range(0, len(group), most))


def _make(modality: Modality, pipe: Any, batches: list[list[Sample]], folder: SampleFolder) -> None:
    done, total, next_listing = 0, sum(map(len, batches)), 0.0
    if not total:
        return
    with showing_progress("Sampling", "samples") as progress:
        progress(done, total)
        for batch in batches:
            results = _generate(modality, pipe, batch)
            folder.claim()  # only now, so that settings which fail leave the folder as it was
            for sample, result in zip(batch, results, strict=True):
                if not (path := folder.place(sample.file)).exists():  # or another job was faster
                    modality.save(pipe, result, path)
                progress(done := done + 1, total)
            if (began := time.monotonic()) > next_listing:
                folder.update_listing()
                next_listing = began + (time.monotonic() - began) / _LISTING_SHARE


def _generate(modality: Modality, pipe: Any, batch: list[Sample]) -> Sequence[torch.Tensor]:
    options = _shared_options(modality, batch[0])
    options |= {k: [each.request.options.get(k) for each in batch] for k in modality.per_sample}
    prompts = [sample.request.prompt.caption for sample in batch]
    try:
        return modality.batch(pipe, prompts, Seeds(sample.seed for sample in batch), options)
    except torch.OutOfMemoryError:
        raise UserError(
            f"The device ran out of memory on a batch of {len(batch)}. Lower --batch-size, or for "
            "a new folder, use --dtype bfloat16 or a smaller size."
        ) from None
