"""Writes a tiny sample of each stored format. Use it for a new version only: never rewrite one.

PYTHONPATH=tests python tests/stored/write.py tests/stored/vN [PATTERN...]

The patterns, such as 'prepared_*', name the formats that have that version.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import torch
from clips import write_clips
from PIL import Image
from safetensors.torch import load_file, save_file
from sounds import sine, write_sound
from stored.opening import EXPORTS, RUN, opened
from support import train
from toys import write_pictures, write_text_encoder

import stillhouse
from stillhouse.base.condition import Condition
from stillhouse.cards.toys import toys
from stillhouse.cli import app
from stillhouse.cli.codes import encode
from stillhouse.data.cache import DiskCache
from stillhouse.data.trajectories import Trajectories
from stillhouse.pipelines.sound_files import write_sound as write_wav

BRIEF = ["optim.max_updates=2", "dataset.batch_size=2", "dataset.generate.num_samples=1"]
BRIEF += ["dataset.valid.num_samples=8", "dataset.evaluate.num_samples=8"]
BRIEF += ["optim.lr=0.3", "schedule.lr_scheduler=null"]  # so that the weights show in the results


def command(*argv):
    app(list(map(str, argv)), standalone_mode=False)


def write_models():
    run = train(*RUN)
    shutil.copytree(run, "run", ignore=shutil.ignore_patterns("*.html", "*.log.*", "tensorboard"))
    command("prune", shutil.copytree("run", "pruned_run"), "--yes")
    rate = ["sample_rate=1000", "dataset.segment_duration=0.1", *BRIEF]
    sizes = [
        "model.width=2",
        "model.dimension=2",
        "model.frame_rate=250",
        "rvq.bins=4",
        "rvq.n_q=2",
    ]
    codec = train(
        "solver=compression", *rate, *sizes, "model.decoder_depth=1", "losses.msspec=null"
    )
    coded, small = (
        [f"compression_model_checkpoint={codec}", *BRIEF],
        ["model.width=4", "model.depth=1"],
    )
    small += ["model.heads=1"]
    text = f"model.text_encoder={write_text_encoder(Path('text'))}"
    signs = {k: 0.1 * x.sign() for k, x in load_file("text/model.safetensors").items()}
    save_file(signs, "text/model.safetensors", {"format": "pt"})  # which pack well
    video = ["dset=moving_digits", "model.ffn=2", "model.patch=2", "score.features=null", *BRIEF]
    runs = {
        "images": run,
        "lora": train(
            "dset=debug", f"continue_from={run}", "lora={rank:1,target_modules:[head]}", *BRIEF
        ),
        "student": train("solver=dmd", "dset=debug", f"teacher={run}", *BRIEF),
        "flow_map": train("solver=meanflow", "dset=debug", f"teacher={run}", *BRIEF),
        "videos": train(*video, *small[1:], "model.width=6", text, "sampler.steps=1"),
        "codec": codec,
        "decoder": train("solver=diffusion", *coded, "model.widths=[2]", "sampler.steps=2"),
        "music": train("solver=musicgen", *coded, *small, text, "dataset.segment_duration=0.1"),
        "speech": train("solver=tts", *coded, *small, "dataset.train.num_samples=8"),
    }
    for name in EXPORTS:
        command("export", runs[name], f"export_{name}")
    return codec


def write_data(codec):
    pictures, clips = write_pictures(Path("pictures"), 3), write_clips(Path("clips"), 3)
    (pictures / "metadata.jsonl").unlink()
    for folder, suffix in ((pictures, "png"), (clips, "mp4")):
        a, b, c = sorted(path.name for path in folder.glob(f"*.{suffix}"))
        rows = ["file,text,split", f"{a},one,", f"{a},two,", f"{b},three,", f"{c},four,test"]
        (folder / "metadata.csv").write_text("\n".join(rows))
    command("prepare", "images", pictures, "prepared_images", "--size", 4)
    command("prepare", "videos", clips, "prepared_videos", "--size", 4, "--frames", 2)
    for n in range(3):
        write_sound(Path(f"sounds/{n}.wav"), sine(100 + 50 * n, 0.2, 1000), 1000)
        Path(f"sounds/{n}.txt").write_text(f"tone {n}")
    command("prepare", "speech", "sounds", "prepared_speech", "--codec", codec)
    command("prepare", "audio", "sounds", "prepared_audio")
    for manifest in Path("prepared_audio").rglob("*.json*"):  # so that they can move
        manifest.write_text(manifest.read_text().replace(f"{Path.cwd()}/sounds", "../sounds"))
    shutil.copytree("sounds", "prepared_audio/sounds")
    DiskCache(Path("caches"), "tokens", "a codec").get("a file", lambda: torch.arange(6).view(3, 2))
    paths = Trajectories(Path("caches/trajectories"), 1)
    text = Condition.of_text(torch.ones(1, 1, 2))
    paths.write(0, torch.arange(8.0).view(2, 1, 1, 2, 2), torch.ones(1), text)
    paths.finish({})


def write_buckets():
    pictures, clips = Path("mixed pictures"), write_clips(Path("mixed clips"), 2)
    pictures.mkdir()
    for n, size in enumerate([(9, 9), (30, 10), (5, 20)]):
        Image.linear_gradient("L").resize(size).save(pictures / f"{n}.png")
    command("prepare", "images", pictures, "bucketed_images", "--buckets", "--size", 8)
    command("prepare", "videos", clips, "bucketed_videos", "--buckets", "--size", 6, "--frames", 2)


def write_experts():
    """An image-to-video model of two experts with adapters, and clips with their first frames."""
    torch.manual_seed(0)
    pipe, clips = toys()["toy-wan22-i2v"](), write_clips(Path("first clips"), 1)
    for name in ("transformer", "transformer_2"):
        sizes = {"num_layers": 1, "num_attention_heads": 1, "attention_head_dim": 6, "ffn_dim": 2}
        old = getattr(pipe, name)
        setattr(pipe, name, type(old).from_config(old.config, freq_dim=2, **sizes))
    for part in (pipe.vae, pipe.text_encoder, pipe.transformer, pipe.transformer_2):
        for parameter in part.parameters():  # a pattern that repeats, so that it packs well
            pattern = parameter.data.flatten()[:37]
            parameter.data = (
                pattern.repeat(parameter.numel())[: parameter.numel()].view_as(parameter).clone()
            )
    pipe.save_pretrained("experts")
    size = ["--size", 16, "--frames", 5]
    command("prepare", "videos", clips, "prepared_first_frames", "--encode", "experts", *size)
    argv = ["continue_from=experts", "dset=videos", "datasource.train=prepared_first_frames"]
    argv += ["lora.rank=1", "sampler.steps=3", "sampler.shift=9", "sampler.guidance_2=2", *BRIEF]
    command("export", train(*argv, "optim.max_updates=8"), "export_experts")


def nameless(member):
    member.uname = member.gname = ""
    return member


def write_codes():
    shutil.copytree("export_codec", "codes")
    ramp, rate = torch.linspace(-1, 1, 86).view(2, 43), stillhouse.load("codes").sample_rate
    write_wav(ramp, Path("ramp.wav"), rate)
    encode("codes", Path("ramp.wav"), Path("codes/ramp.codes"), None, "cpu")


if __name__ == "__main__":
    (target := Path(sys.argv[1]).absolute()).mkdir()
    os.chdir(scratch := tempfile.mkdtemp())
    os.environ["STILLHOUSE_DIR"] = "outputs"
    write_data(write_models())
    write_buckets()
    write_experts()
    write_codes()
    expected = {}
    everything = ("run", "pruned_run", "export_*", "prepared_*", "bucketed_*", "caches", "codes")
    patterns = sys.argv[2:] or everything
    for path in (p for pattern in patterns for p in Path().glob(pattern)):
        with tarfile.open(target / f"{path}.tar.xz", "w:xz") as archive:
            archive.add(path, filter=nameless)
        expected[path.name] = opened(path.absolute())
    (target / "expected.json").write_text(json.dumps(expected, indent=1, sort_keys=True) + "\n")
    shutil.rmtree(scratch)
