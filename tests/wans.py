"""Short runs of the released kinds of Wan, and their samples here and in diffusers."""

import torch
from diffusers import WanImageToVideoPipeline, WanPipeline

import stillhouse

KINDS = ["wan21-i2v", "wan22-ti2v", "wan22-t2v", "wan22-i2v"]
PROMPTS, SIZE = ["a cat", "a long road"], {"height": 32, "width": 64}


def stock_pipeline(folder, image=False):
    pipe = (WanImageToVideoPipeline if image else WanPipeline).from_pretrained(folder)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def stock_videos(pipe, prompts=PROMPTS, **settings):
    settings |= {"num_frames": 5, "num_inference_steps": 4, "output_type": "pt", **SIZE}
    videos = pipe(prompt=prompts, generator=torch.manual_seed(0), **settings).frames
    return videos.transpose(1, 2) * 2 - 1


def our_videos(pipe, prompts=PROMPTS, **settings):
    pipe = pipe if hasattr(pipe, "generate") else stillhouse.load(pipe)
    return pipe.generate(prompts, steps=4, frames=5, **SIZE, **settings)


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def assert_differ(a, b):
    assert (a - b).abs().max() > 2e-3


def arguments(solver, model, data, *more):
    """Four updates in two epochs. The student's second step lies on I2V's boundary."""
    own = {
        "flow": [f"continue_from={model}", "sampler.steps=3", "flow.shift=8"],
        "dmd": [
            *(f"teacher={model}", "dmd.steps=[1000,900,500]", "dmd.interval=1"),
            *("compare.teacher_steps=2", "dmd.critic_optim.lr=1e-2"),
        ],
    }
    return [
        *(f"solver={solver}", *own[solver], "dset=videos", f"datasource.train={data}"),
        *(f"recipe={solver}_videos_pretrained", "device=cpu", "dataset.batch_size=2"),
        *("optim.epochs=2", "optim.updates_per_epoch=2", "optim.lr=1e-2", "logging.every=1"),
        *(
            "score.held_out=false",
            "dataset.generate.num_samples=1",
            *more,
        ),
    ]
