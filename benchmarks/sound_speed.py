"""The time to make one second of a tone, by a student, its teacher and a MusicGen of their size.

python -m benchmarks.sound_speed

Use a quiet machine. The text is encoded beforehand, and decoding is timed apart. No weight changes
a time, so each model has its default size and sampler, and one update.
"""

from statistics import median

import torch

import stillhouse
from stillhouse.base.rng import CPU, Rng

from .measuring import seconds
from .students import trained

TURNS = 9
CAPTION = "a low rising tone"
UNTRAINED = (
    "dset=tones optim.max_updates=1 dataset.train.num_samples=64 dataset.valid.num_samples=2 "
    "dataset.evaluate.num_samples=2 generate.every=null"
)


def denoiser(run, batch):
    """The network, the work of making latents, and that of decoding them."""
    pipe = stillhouse.load(run, device=CPU)
    generator, cond = pipe._generator(None, None, None), pipe._conditions([CAPTION] * batch)
    rng = Rng(0, rows=range(batch))
    latents = generator(cond, rng)
    return pipe.model, lambda: generator(cond, rng), lambda: pipe._encoders.decode(latents)


def language_model(run, batch):
    pipe = stillhouse.load(run, device=CPU)
    parts = pipe._preprocessor
    uniform = torch.rand(batch, pipe.model.config.codebooks, parts.frames(1))

    def make():  # the caption's embedding is cached by the first call
        return parts.sample(pipe.model, pipe._sampler, [CAPTION] * batch, [], uniform)

    codes = make()
    return pipe.model, make, lambda: parts.codec.decode(codes)


def main():
    codec = f"compression_model_checkpoint={trained(f'solver=compression {UNTRAINED}')}"
    teacher = trained(f"solver=flow {UNTRAINED}", codec)
    student = trained(f"solver=dmd {UNTRAINED}", f"teacher={teacher}")
    musicgen = trained(f"solver=musicgen {UNTRAINED}", codec)
    for batch in (1, 16):
        models = {
            "student": denoiser(student, batch),
            "teacher": denoiser(teacher, batch),
            "musicgen": language_model(musicgen, batch),
        }
        torch.set_num_threads(1)
        times = {name: [] for name in models}
        with torch.no_grad():
            for _ in range(TURNS):
                for name, (_, *work) in models.items():
                    times[name].append([1000 * seconds(each, CPU) / batch for each in work])
        for name, (network, *_) in models.items():
            making, decoding = map(median, zip(*times[name], strict=True))
            ratio = median(a[0] / b[0] for a, b in zip(times[name], times["student"], strict=True))
            size = sum(parameter.numel() for parameter in network.parameters()) / 1e6
            print(
                f"== batch {batch}, {name} ({size:.2f}M parameters): {making:.1f} ms a clip, "
                f"{ratio:.1f}x the student's; decoding {decoding:.1f} ms"
            )


if __name__ == "__main__":
    main()
