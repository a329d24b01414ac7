"""The public surface, a line for each part. Run this file to add new parts to surface.txt."""

import inspect
from collections import defaultdict
from pathlib import Path

import typer

import stillhouse
from stillhouse import api, builders, grids
from stillhouse.base.schema import flatten, plain
from stillhouse.cli import app
from stillhouse.config.compose import compose
from stillhouse.config.config_files import options
from stillhouse.config.overrides import GROUPS
from stillhouse.config.solvers import ALIASES, SOLVERS
from stillhouse.engine.learner import Learner
from stillhouse.launch.main import Main
from stillhouse.launch.sweeps import grid_files
from stillhouse.modalities.comparison import Comparison
from stillhouse.modalities.evaluator import Evaluator
from stillhouse.pipelines.audio import CodecPipeline, DecoderPipeline
from stillhouse.pipelines.images import ImagePipeline
from stillhouse.pipelines.lm import LMPipeline
from stillhouse.pipelines.points import PointPipeline
from stillhouse.pipelines.speech import SpeechPipeline
from stillhouse.pipelines.videos import VideoPipeline
from stillhouse.sampling.generator import Generator

PINNED = Path(__file__).with_suffix(".txt")
PIPELINES = {
    **{"images": ImagePipeline, "videos": VideoPipeline, "codec": CodecPipeline},
    **{"decoder": DecoderPipeline, "music": LMPipeline, "speech": SpeechPipeline},
    "points": PointPipeline,
}

# The methods that plug-ins call or override. docs/adding-a-method.md explains them.
API_METHODS = {
    api.BuildContext: "model student auxiliary teacher generator comparison assemble",
    api.Condition: "cat replace to where",
    api.Dataset: "read fingerprint",
    api.Denoiser: "forward repeated_blocks",
    api.Loss: "from_mean",
    api.ModelFamily: "configure build",
    api.Rng: "normal uniform shared_index fork",
    Comparison: "scores preview",
    Evaluator: "scores preview",
    Generator: "__call__ velocity solve",
    Learner: "update for_inference frozen",
}
INTERNAL, INTERNAL_ROWS = (
    ("train", "baseline", "reference", "output"),
    ("noise", "sigma", "skipped"),
)
API_CALLS = ("Condition", "FewStepSampler", "FlowSampler", "Rows")


def _call(name, function, internal=()):
    """One line for each parameter, so that a new one with a default breaks none."""
    own = [
        p
        for p in inspect.signature(function).parameters.values()
        if p.name not in ("self", *internal)
    ]
    yield f"call {name} needs {sum(p.default is p.empty for p in own)}"
    for place, p in enumerate(own):
        where = "by name" if p.kind is p.KEYWORD_ONLY else place
        yield f"call {name} {where}: {p.replace(annotation=p.empty)}"


def _parts():
    for name, command in typer.main.get_command(app).commands.items():
        for place, p in enumerate(command.params):
            for flag in p.opts:
                label = flag if flag.startswith("-") else f"argument {place}"
                yield f"command {name} {label}{' required' * p.required}"
    for module in (stillhouse, builders, grids):
        for name in module.__all__:
            if (part := getattr(module, name)) is builders.DatasetType:
                yield from (f"value DatasetType.{kind.name}" for kind in part)
            else:
                yield from _call(f"{module.__name__}.{name}", part)
    yield from _call("stillhouse.grids.Grid.at_once", grids.Grid.at_once)
    for name in api.__all__:
        yield f"name stillhouse.api.{name}"
        if name in API_CALLS or name.startswith("register_"):
            yield from _call(f"stillhouse.api.{name}", getattr(api, name), INTERNAL_ROWS)
    for kind, methods in API_METHODS.items():
        owner = "BuildContext" if kind is api.BuildContext else kind.__name__
        for method in methods.split():
            yield from _call(f"api.{owner}.{method}", getattr(kind, method), INTERNAL)
    for name, kind in PIPELINES.items():
        for method in ("generate", "stream", "encode", "decode"):
            yield from (
                _call(f"{name}.{method}", getattr(kind, method)) if hasattr(kind, method) else ()
            )
    yield from (f"choice {group}={name}" for group in GROUPS for name in options(group))
    yield from (f"grid {name}" for name in grid_files())
    owners = defaultdict(list)
    for solver in (*SOLVERS, *ALIASES):  # a run's folder is found by its signature
        yield f"signature solver={solver} {Main().get_xp([f'solver={solver}']).sig}"
    for solver in SOLVERS:
        for key in flatten(plain(compose([f"solver={solver}"]).cfg)):
            owners[key].append(solver)
    yield from (f"key {key} {' '.join(solvers)}" for key, solvers in owners.items())


def surface():
    return set(_parts())


def each_part(lines):
    """A key's line stands for one part for each solver."""
    words = (line.split() for line in lines)
    return {
        part
        for own in words
        for part in ([(own[1], s) for s in own[2:]] if own[0] == "key" else [" ".join(own)])
    }


if __name__ == "__main__":
    before = PINNED.read_text().splitlines() if PINNED.exists() else []
    if gone := each_part(before) - each_part(now := surface()):
        raise SystemExit(f"Users rely on these, which are gone: {gone}")
    # Lines are only added. A key that a new solver shares gets a second line.
    new, owners = each_part(now) - each_part(before), defaultdict(list)
    for key, solver in sorted(part for part in new if isinstance(part, tuple)):
        owners[key].append(solver)
    added = [part for part in new if isinstance(part, str)]
    added += [f"key {key} {' '.join(solvers)}" for key, solvers in owners.items()]
    PINNED.write_text("".join(f"{line}\n" for line in sorted([*before, *added])))
