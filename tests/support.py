"""Short runs, and ways to read what they leave."""

import dataclasses
import json
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
import yaml
from safetensors.torch import load_file

from stillhouse.base.layout import saved_steps, step_folder
from stillhouse.config.solvers import SOLVERS
from stillhouse.engine.state import saved_shapes
from stillhouse.launch.main import Main
from stillhouse.launch.run import launch

REPO = Path(__file__).parent.parent

MEASURED = ("duration", "samples_per_s", "peak_memory_gb")  # which no two runs share

# Twenty updates in two epochs.
SHORT = [
    "dset=debug",
    "device=cpu",
    "optim.updates_per_epoch=10",
    "logging.every=1",
    "schedule.lr_scheduler=cosine",
    "schedule.cosine.warmup=1",
    "sampler.steps=4",
]
SHORT_VIDEO = [
    *(
        "dset=moving_digits",
        "recipe=none",
        "dataset.batch_size=8",
        "dataset.generate.num_samples=2",
    ),
    *("dataset.valid.num_samples=16", "dataset.evaluate.num_samples=16", "optim.epochs=2"),
    *("optim.lr=1e-3", *SHORT[1:-1]),
]
SHORT_AUDIO = [
    *(*SHORT[1:-1], "optim.epochs=2", "dataset.segment_duration=0.25", "optim.optimizer=adamw"),
    *("dataset.valid.num_samples=3", "dataset.evaluate.num_samples=3", "optim.lr=1e-3"),
    "dataset.generate.num_samples=1",
]
SMALL_CODEC = ["model.width=16", "model.dimension=4", "rvq.n_q=3", "rvq.bins=16"]


def parent_of(solver):
    """The name of the fixture that a solver's short run starts from."""
    if solver in ("musicgen", "audiogen"):
        return "lm_parts"
    if solver in ("ode_init", "self_forcing"):
        return "video_teacher"
    return "codec" if SOLVERS[solver].schema.DOMAIN == "audio" else "teacher"


def video_teacher_arguments(text_encoder):
    model = ["model=wan/micro", "model.text_length=32", f"model.text_encoder={text_encoder}"]
    return [*SHORT_VIDEO, *model, "sampler.steps=2", "optim.optimizer=muon", "optim.lr=2e-2"]


def lm_arguments(solver, codec, text_encoder):
    own = {
        "musicgen": ["model.melody=true", "dataset.train.word_dropout=0.2", "cache.use=true"],
        "audiogen": ["dataset.train.aug_p=0.5", "cache.use=false"],
    }
    return [
        *(f"solver={solver}", *SHORT_AUDIO, f"compression_model_checkpoint={codec}", *own[solver]),
        *(f"model.text_encoder={text_encoder}", "model.width=16", "model.depth=2", "model.heads=2"),
        *("dataset.batch_size=8", "dataset.train.min_segment_ratio=0.1"),  # some are padded
        "optim.ema.use=true",
    ]


def sound_arguments(codec, text_encoder, data="tones"):
    """A short flow over a codec's latents, on tones or on a prepared folder."""
    model = [
        "model.width=16",
        "model.depth=2",
        "model.heads=2",
        f"model.text_encoder={text_encoder}",
    ]
    return [*sound_data(data), f"compression_model_checkpoint={codec}", *model, "sampler.steps=3"]


def sound_data(data="tones"):
    source = ["dset=tones"] if data == "tones" else ["dset=audio", f"datasource.train={data}"]
    counts = {"train": 30, "valid": 9, "evaluate": 9, "generate": 2}
    return [
        *(*source, *SHORT[1:-1], "optim.epochs=2", "dataset.batch_size=6", "optim.optimizer=adamw"),
        *(f"dataset.{split}.num_samples={count}" for split, count in counts.items()),
    ]


def default_arguments(solver, parent):
    """The short run of a solver that has no entry in `solver_arguments`."""
    schema = SOLVERS[solver].schema
    keys = {field.name for field in dataclasses.fields(schema)}
    short = SHORT_AUDIO if schema.DOMAIN == "audio" else SHORT[:-1]
    parents = [f"{key}={parent}" for key in keys & {"teacher", "compression_model_checkpoint"}]
    return [f"solver={solver}", *short, *parents, "optim.ema.use=true"]


def solver_arguments(solver, teacher):
    """Each solver's short run, with every part that has state or draws numbers switched on."""
    if parent_of(solver) == "lm_parts":
        return lm_arguments(solver, *teacher)
    return {
        "flow": ["solver=flow", *SHORT, "optim.ema.start=3"],
        "dmd": [
            *("solver=dmd", *SHORT[:-1], f"teacher={teacher}", "dmd.interval=3"),
            *("dmd.steps=[1000,700,400]", "dmd.guidance=1.5", "dmd.gan.weight=0.05"),
        ],
        "consistency": [
            *("solver=consistency", *SHORT[:-1], f"teacher={teacher}"),
            *("consistency.steps=[1000,500]", "consistency.guidance=1.5"),
        ],
        "ladd": [
            *("solver=ladd", *SHORT[:-1], f"teacher={teacher}"),
            *("ladd.steps=[1000,500]", "ladd.head.r1_weight=0.1"),
        ],
        "meanflow": [
            *("solver=meanflow", *SHORT[:-1], f"teacher={teacher}", "meanflow.steps=[1000,500]"),
            *("meanflow.guidance=1.5", "meanflow.weighting=anyflow", "meanflow.warmup=2"),
            *("meanflow.direction=model", "meanflow.instant=0.5", "meanflow.to_data=0.25"),
        ],
        "scm": [
            *("solver=scm", *SHORT[:-1], f"teacher={teacher}", "scm.steps=[1000,500]"),
            *("scm.guidance=1.5", "scm.warmup=2"),
        ],
        "rcm": [
            *("solver=rcm", *SHORT[:-1], f"teacher={teacher}", "rcm.steps=[1000,500]"),
            *("rcm.guidance=1.5", "rcm.warmup=2", "rcm.critic_updates=2", "rcm.rollout_steps=2"),
        ],
        "ode_init": [
            *("solver=ode_init", *SHORT_VIDEO, f"teacher={teacher}", "causal.chunk_size=2"),
            *("ode_init.teacher_steps=4", "ode_init.guidance=1.5", "ode_init.trajectories=21"),
            "ode_init.batch_size=8",
        ],
        "self_forcing": [
            *("solver=self_forcing", *SHORT_VIDEO, f"teacher={teacher}", "student=null"),
            *("causal.chunk_size=2", "causal.local_attn_size=3", "causal.sink_size=1"),
            *("dmd.steps=[1000,400]", "dmd.interval=3", "dmd.guidance=1.5"),
            *("self_forcing.context_noise=0.1", "self_forcing.same_step_across_blocks=false"),
        ],
        "compression": [
            *("solver=compression", *SHORT_AUDIO, *SMALL_CODEC, "rvq.q_dropout=true"),
            *("adversarial.adversaries=[msstftd,msd,mpd]", "adversarial.every=2", "losses.sisnr=0"),
            *("msstftd={filters:2,n_ffts:[128]}", "msd={scales:2,filters:4,max_filters:4}"),
            *("mpd={periods:[3],n_layers:2,max_filters:4}", "optim.ema.use=true"),
            *("adversarial.adv_loss=mse", "msspec.range_start=9"),
        ],
        "diffusion": [
            *("solver=diffusion", *SHORT_AUDIO, f"compression_model_checkpoint={teacher}"),
            *("model.widths=[4,8]", "sampler.steps=3", "processor.power_std=0.4"),
            *("processor.num_samples=8", "optim.ema.use=true"),
        ],
        "tts": [
            *("solver=tts", *(a for a in SHORT_AUDIO if "segment" not in a), "optim.ema.use=true"),
            *(f"compression_model_checkpoint={teacher}", "dataset.train.num_samples=40"),
            *("model.width=16", "model.depth=2", "model.heads=2", "sampler.steps=3"),
            *("batch_tokens=64", "shuffle_buffer=9", "dataset.batch_size=3"),  # some are overlong
        ],
    }.get(solver) or default_arguments(solver, teacher)


def folder_of(*argv):
    return Main().get_xp(argv).folder


def train(*argv):
    """`dora run` in this process."""
    launch(Main(), argv)
    return folder_of(*argv)


def logged(run):
    path = run / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def history(run):
    entries = json.loads((run / "history.json").read_text())
    return [
        {
            stage: {k: v for k, v in values.items() if k not in MEASURED}
            for stage, values in e.items()
        }
        for e in entries
    ]


def card(folder):
    return yaml.safe_load((folder / "model_card.yaml").read_text())


def last_checkpoint(run):
    return step_folder(run, saved_steps(run)[-1])


def weights(folder):
    return load_file(folder / card(folder)["checkpoint"])


def state(checkpoint):
    """Every tensor of the training state, through torch's own reader."""
    tensors = {
        name: torch.empty(shape) for name, shape in saved_shapes(checkpoint / "state").items()
    }
    dcp.load(tensors, checkpoint_id=checkpoint / "state", no_dist=True)
    return tensors


def assert_identical(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


def assert_same_run(a, b):
    assert logged(a) == logged(b)
    # An epoch that once ended a run shows the best weights, and not its own.
    ours, theirs = (
        [e | {"generate": 0} for e in history(r)[:-1]] + history(r)[-1:] for r in (a, b)
    )
    assert ours == theirs
    assert_identical(weights(a), weights(b))
    assert_identical(state(last_checkpoint(a)), state(last_checkpoint(b)))


def assert_close_losses(a, b, rtol=1e-4):
    ours, theirs = logged(a), logged(b)
    assert [row["step"] for row in ours] == [row["step"] for row in theirs]
    for x, y in zip(ours, theirs, strict=True):
        assert x.keys() == y.keys()
        for key in x:
            if key.endswith("loss"):
                torch.testing.assert_close(x[key], y[key], rtol=rtol, atol=1e-9)
