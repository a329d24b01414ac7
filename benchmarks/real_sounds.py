"""A flow, its student and a language model on Debian's sonic-pi-samples, captioned by family.

python -m benchmarks.real_sounds

Each recording gives up to three clips of a second, and every fourth recording is held out.
The others train at five speeds, since so few would be learned by heart.
"""

import json
import random
from collections import defaultdict
from pathlib import Path

import torch
import torch.nn.functional as F
from sklearn.ensemble import ExtraTreesClassifier

import stillhouse
from stillhouse.base import files
from stillhouse.builders import get_fad
from stillhouse.config.schema import SPLITS
from stillhouse.data.audio.files import converted, read_audio
from stillhouse.metrics.distances import frechet_of_moments, moments
from stillhouse.metrics.spectrograms import coarse_spectrogram
from stillhouse.modalities.sound_previews import spectrograms
from stillhouse.pipelines.pictures import write_png
from stillhouse.pipelines.sound_files import write_sound

from .students import trained

SOURCE = Path("/usr/share/sonic-pi/samples")
RATE, CLIPS, HELD_OUT, FEWEST = 16_000, 3, 4, 8  # a family has at least FEWEST recordings
SPEEDS = (1, 0.8, 0.9, 1.125, 1.25)
EACH = 3  # samples for the caption of each held-out clip
SECOND = "dataset.segment_duration=1 dataset.evaluate.num_samples=8 dataset.valid.num_samples=8"
RUNS = {
    "codec": "solver=compression optim.epochs=3 dataset.evaluate.num_samples=8",
    "flow": f"solver=flow {SECOND} score.features=null compression_model_checkpoint={{codec}}",
    "student": f"solver=dmd {SECOND} score.features=null teacher={{flow}}",
    "language model": f"solver=audiogen {SECOND} cache.use=true dataset.train.aug_p=0 "
    "dataset.train.min_segment_ratio=1 compression_model_checkpoint={codec}",
}


def cut_clips():
    """Each split's clips [N, 1, T], and their families."""
    families, splits = defaultdict(list), {"train": [], "valid": []}
    for path in sorted(SOURCE.glob("*.flac")):
        families[path.name.partition("_")[0]].append(path)
    for family, paths in families.items():
        for number, path in enumerate(paths if len(paths) >= FEWEST else ()):
            (wav, rate), trains = read_audio(path), (number + 1) % HELD_OUT
            for speed in SPEEDS if trains else (1,):
                played = converted(wav, round(rate * speed), RATE, 1).clamp(-1, 1)
                for clip in played.split(RATE, dim=1)[
                    : min(max(played.shape[1] // RATE, 1), CLIPS)
                ]:
                    padded = F.pad(clip, (0, RATE - clip.shape[1]))
                    splits["train" if trains else "valid"].append((padded, family))
    return {k: (torch.stack([x for x, _ in own]), [f for _, f in own]) for k, own in splits.items()}


def write_data(splits, folder):
    for name, (clips, families) in (dict.fromkeys(SPLITS, splits["valid"]) | splits).items():
        if (manifest := folder / name / "data.jsonl").exists():
            continue
        manifest.parent.mkdir(parents=True, exist_ok=True)
        lines = []
        for number, (clip, family) in enumerate(zip(clips, families, strict=True)):
            write_sound(clip, path := manifest.with_name(f"{family}_{number}.wav"), RATE)
            row = {"path": path.name, "duration": 1, "sample_rate": RATE, "description": family}
            lines.append(json.dumps(row) + "\n")
        files.write_text(manifest, "".join(lines))


def main():
    splits, folder = cut_clips(), files.outputs_dir() / "sonic_pi"
    write_data(splits, folder)
    (train, known), (held_out, families) = splits.values()
    data, runs = ["dset=audio", f"datasource.train={folder}"], {}
    for name, overrides in RUNS.items():
        runs[name] = f"//sig/{trained(overrides.format(**runs), *data).name}"
    codec = stillhouse.load(runs.pop("codec"), device="cpu")
    captions = families * EACH
    noise = torch.randn(held_out.shape, generator=torch.manual_seed(0))
    draw = random.Random(0).choice
    alike = train[[draw([n for n, own in enumerate(known) if own == each]) for each in captions]]
    rows = {
        "held-out clips": held_out,
        "their codec's reconstructions": codec.decode(codec.encode(held_out)),
        # What a flow would make if it only copied. Unlike the codec's, these are not quantised.
        "training clips' latents": codec.codec.decode_latents(codec.codec.encode_latents(alike)),
        "white noise at their levels": noise * held_out.std(dim=2, keepdim=True),
    }
    pipes = {name: stillhouse.load(run, device="cpu") for name, run in runs.items()}
    rows |= {name: torch.stack(list(pipe.generate(captions))) for name, pipe in pipes.items()}
    steps = pipes["student"].card.build_sampler().steps
    rows["undistilled"] = pipes["flow"].generate(captions, steps=steps, guidance=1)

    embed = get_fad({"model": "openai/whisper-tiny"}, "cpu").embed

    def heard(clips):  # joined, since Whisper takes as long for one second as for thirty
        return moments(embed(torch.cat(list(clips), dim=1), RATE))

    # Through the codec too, so that neither score counts the codec's errors against a model.
    copies = coarse_spectrogram(codec.decode(codec.encode(train)), RATE)
    examples = torch.cat([coarse_spectrogram(train, RATE), copies])
    classifier = ExtraTreesClassifier(300, random_state=0).fit(examples, known * 2)
    references = {"held-out": heard(held_out), "training": heard(train)}
    print(f"{len(train)} clips train and {len(held_out)} are held out, in {len({*known})} families")
    for name, clips in rows.items():
        features, own = coarse_spectrogram(clips, RATE), heard(clips)
        wanted = captions[: len(clips)]
        nearest = torch.cdist(features, examples).amin(dim=1)
        if name == "held-out clips":
            close = nearest.quantile(0.1)
        fads = (f"FAD to {k} {frechet_of_moments(own, v):.1f}" for k, v in references.items())
        print(
            f"== {name}: {', '.join(fads)}, accuracy {classifier.score(features, wanted):.3f}, "
            f"nearest {nearest.median():.2f}, copies {(nearest < close).double().mean():.2f}"
        )
    firsts = [families.index(family) for family in dict.fromkeys(families)]
    shown = {name: torch.cat(list(clips[firsts]), dim=1) for name, clips in rows.items()}
    write_png(spectrograms(shown, RATE), folder / "spectrograms.png")


if __name__ == "__main__":
    main()
