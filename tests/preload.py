"""Imports what a short run needs, once, in the server that `commands.py` forks commands from."""

import gc
import importlib
from contextlib import suppress

MODULES = (
    *("stillhouse.launch.main", "stillhouse.cli", "dora.grid", "torch._dynamo"),
    *("torch.distributed.fsdp", "sklearn.datasets", "sklearn.svm", "av", "jiwer", "soundfile"),
    *("diffusers.pipelines.wan.pipeline_wan", "commands"),
)

gc.disable()
for name in MODULES:
    with suppress(ImportError):  # of an extra
        importlib.import_module(name)
# Hydra loads its grammar and its plug-ins at the first call.
importlib.import_module("stillhouse.launch.main").Main().get_xp(["solver=flow", "dset=debug"])
gc.freeze()  # or each fork would copy all these pages when it first collects
gc.enable()
