"""Times generation with the KV cache against running the model on the whole past at every frame."""

import argparse
import statistics
import time

import torch

from stillhouse.models.audio.lm import AudioLM, Cache, Conditions, LMConfig
from stillhouse.models.weights import fill
from stillhouse.sampling.tokens import TokenSampler


class Recomputing:
    """The same network and sampler. It too makes logits for the last place alone."""

    def __init__(self, model):
        self.model, self.special = model, model.special

    def __call__(self, tokens, cond, unused):
        return self.model(tokens, cond, Cache(tokens.shape[2]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=500)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--width", type=int, default=96)
    parser.add_argument("--depth", type=int, default=3)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    sizes = (args.width, args.depth, args.width // 32, 4 * args.width)
    model = AudioLM(LMConfig(8000, 1, 256, 4, *sizes, "none", 512, None))
    fill(model, model.initial_weights(0))
    model.to(args.device).requires_grad_(False)
    torch.manual_seed(0)
    cond = Conditions(torch.randn(args.batch, 8, 512, device=args.device))
    uniform = torch.rand(args.batch, 4, args.frames, device=args.device)

    def timed(network):
        began = time.perf_counter()
        prompt = uniform[..., :0].long()
        codes = TokenSampler()(network, lambda _: cond, prompt, uniform, args.frames).cpu()
        return time.perf_counter() - began, codes

    ratios = []
    for _ in range(args.turns):
        (cached_s, ours), (slow_s, theirs) = timed(model), timed(Recomputing(model))
        ratios.append(slow_s / cached_s)
        same = (ours == theirs).double().mean()
        print(f"cached {cached_s:.2f} s, recomputing {slow_s:.2f} s, {same:.1%} of tokens equal")
    print(f"{statistics.median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})")


if __name__ == "__main__":
    main()
