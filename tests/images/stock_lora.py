"""Helpers for the tests of LoRA files: the command line, and samples of the stock pipelines."""

import re

import numpy as np
import torch
import typer

from stillhouse.cli import app


def command(*argv):
    typer.main.get_command(app).main(list(map(str, argv)), standalone_mode=False)


def stock_sample(folder, monkeypatch, without=None):
    """The sample of the stock code in an export's README, as [H, W, 3] or [F, H, W, 3] levels."""
    monkeypatch.chdir(folder)
    code = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    exec(re.sub(f".*{without}.*", "", code) if without else code, names := {})
    return np.array(names["images"][0]) if "images" in names else 255 * names["videos"][0]


def levels_off(stock, ours):
    """The largest gap between a stock sample and one of ours, in levels of 255."""
    axis = list(ours.shape).index(3)
    return np.abs(stock - (torch.movedim(ours, axis, -1).numpy() + 1) * 127.5).max()
