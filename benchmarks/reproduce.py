"""Measures every CPU figure in the docs, but for those of `make bench`.

python -m benchmarks.reproduce [STEP ...]

Each step's output is kept in `reproduce/` in Dora's folder. After a kill, the same command skips
the commands that have finished, and resumes the run that had not. Set STILLHOUSE_DIR to start
afresh.

It needs the Debian packages that `.ci/run` installs, and singularity-music, sonic-pi-samples and
tuxpaint-stamps-default. VIDEOS may name a folder of real clips, for the controls of `score`.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from stillhouse.base import files
from stillhouse.base.rng import seed_from

MUSIC = "datasource.train={outputs}/music"
FAD = "evaluate.metrics.fad=true metrics.fad.model=openai/whisper-tiny"
PREPARE_MUSIC = "stillhouse prepare audio /usr/share/games/singularity/music {outputs}/music"
ADVERSARIAL = f"dora run recipe=compression_adversarial {MUSIC} {FAD} evaluate.metrics.visqol=true"
LOW_RATE = f"dset=asterisk {FAD} compression_model_checkpoint=//sig/487e6900"
EXAMPLES = "env STILLHOUSE_HOME=examples/home dora run model=mlp dset=rings"
ALL_CORES = "env -u OMP_NUM_THREADS"
STEPS = {
    "demo": [f"{ALL_CORES} python benchmarks/default_run.py"],
    "costs": [
        f"{ALL_CORES} python -m benchmarks.{name}"
        for name in ("growth", "preparing", "published", "passes")
    ],
    "score_controls": [f"{ALL_CORES} python -m benchmarks.score_controls {{videos}}"],
    "kills": ["python tests/soak.py --kills 200"],
    "digits": [
        "stillhouse grid digits --local",
        "stillhouse grid dmd_ablation --local",
        "dora run solver=consistency",
        "python -m benchmarks.students digits poor_teacher",
        "stillhouse grid few_step --local",
    ],
    "rings": [f"{EXAMPLES} solver=reflow", f"{EXAMPLES} solver=dmd"],
    "fashion_mnist": [
        "dora run solver=dmd dset=fashion_mnist",
        "python -m benchmarks.students fashion_mnist",
    ],
    "cifar": [
        "pytest -q -s -k released_cifar",
        "dora run recipe=dmd_ddpm_cifar10",
        "dora run recipe=dmd_ddpm_cifar10 continue_from=//pretrained/google/ddpm-cifar10-32 "
        "execute_only=valid dataset.valid.num_samples=192",
    ],
    "stamps": [
        "stillhouse prepare images /usr/share/tuxpaint/stamps {outputs}/stamps --pad",
        "dora run solver=flow dset=images datasource.train={outputs}/stamps",
    ],
    "moving_digits": [
        "stillhouse grid moving_digits --local",
        "python -m benchmarks.students causal_forcing moving_digits",
        "dora run solver=dmd dset=moving_digits_i2v",
    ],
    "codecs": [
        "dora run solver=compression dset=asterisk evaluate.metrics.visqol=true",
        "dora run recipe=compression_asterisk_seanet evaluate.metrics.visqol=true",
    ],
    "adversary": [PREPARE_MUSIC, ADVERSARIAL, f"{ADVERSARIAL} adversarial.adversaries=[]"],
    "decoder": [
        "dora run solver=diffusion",
        "dora run solver=diffusion dset=asterisk optim.epochs=3 dataset.evaluate.num_samples=20",
        "stillhouse grid bands --local",
        "dora run solver=compression dset=asterisk rvq.n_q=2 optim.epochs=2",  # the LOW_RATE codec
        f"dora run recipe=diffusion_filter {LOW_RATE} dataset.evaluate.num_samples=28",
        f"dora run recipe=diffusion_spectrogram {LOW_RATE} evaluate.metrics.visqol=true",
        f"dora run recipe=diffusion_spectrogram dset=asterisk {FAD} sampler.temperature=1 "
        "continue_from=//sig/fedb2a60 execute_only=evaluate",
    ],
    "language_models": [
        "dora run solver=musicgen evaluate.metrics.chroma_cosine=true",
        "dora run solver=musicgen model.melody=true",
        "dora run solver=audiogen",
        PREPARE_MUSIC,
        f"dora run solver=musicgen dset=audio {MUSIC} {FAD}",
    ],
    "sound_flows": [f"dora run solver={name} dset=tones" for name in ("dmd", "meanflow", "rcm")],
    "real_sounds": ["python -m benchmarks.real_sounds"],
    "sound_speed": ["python -m benchmarks.sound_speed"],
    "speech": [
        *(f"dora run solver=tts dset={name}" for name in ("letters", "asterisk", "spoken")),
        "dora run recipe=tts_spoken_voices continue_from=//sig/223940fa",  # the last of those
    ],
}


def words_of(command):
    outputs, videos = files.outputs_dir(), os.environ.get("VIDEOS")
    places = {"outputs": shlex.quote(str(outputs))}
    places["videos"] = shlex.join(["--videos", videos]) if videos else ""
    return shlex.split(command.format(**places))


def run_once(step, command):
    """Run a command and keep its output, or if it has finished before, show that output."""
    words = words_of(command)
    kept = files.outputs_dir() / "reproduce" / f"{step}_{seed_from(words):016x}.txt"
    print(f"\n$ {shlex.join(words)}", flush=True)
    if not kept.exists():
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        env = os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"}
        done = subprocess.run(words, env=env, stdout=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(f"{done.stdout}The step {step} failed. The same command goes on from here.")
        kept.parent.mkdir(parents=True, exist_ok=True)
        files.write_text(kept, f"$ {shlex.join(words)}\n{done.stdout}")
    print(kept.read_text("utf-8").partition("\n")[2], end="", flush=True)


def main(names):
    for name in set(names) - STEPS.keys():
        sys.exit(f"There is no step {name!r}. These are: {', '.join(STEPS)}.")
    for name in names or STEPS:
        for command in STEPS[name]:
            run_once(name, command)


if __name__ == "__main__":
    main(sys.argv[1:])
