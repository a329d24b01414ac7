import functools
import os
from unittest import mock

import pytest
from family_toys import write_family
from toys import write_pictures, write_pipeline

from stillhouse.base.rng import CPU
from stillhouse.cards.toys import toy_folder
from stillhouse.models.encoders import Encoders, link_to
from stillhouse.preparing.images import prepare_images


@pytest.fixture(scope="session")
def pipeline(shared):
    """The folder of a toy: ddpm, sd, either with _v, or qwen. Tests must not change it."""

    def qwen(root):
        with mock.patch.dict(os.environ, STILLHOUSE_DIR=str(root)):
            return toy_folder("toy-qwen-image")

    @functools.cache
    def folder(kind):
        name = f"мои модели (1)/{kind}"
        if kind == "qwen":
            return qwen(shared(name, qwen))
        return shared(name, lambda path: write_pipeline(kind, path))

    return folder


@pytest.fixture(scope="session")
def release(shared):
    """The folder of a toy of `family_toys.MAKERS`. Tests must not change it."""
    return lambda kind: shared(f"семьи (1)/{kind}", lambda path: write_family(kind, path))


@pytest.fixture(scope="session")
def prepared(shared, pipeline):
    """Twelve captioned pictures, as pixels or encoded by a toy."""
    source = shared("pictures/source", write_pictures)

    def folder(size, kind=None):
        def write(out):
            encoders = Encoders(link_to(str(pipeline(kind))), CPU) if kind else None
            prepare_images(source, out, size, encoders=encoders)

        return shared(f"pictures/{size} {kind}", write)

    return folder


@pytest.fixture(scope="session")
def brief(pipeline, prepared):
    """The overrides of a run of four updates on a toy and the pictures, at rates that show."""

    def overrides(solver, kind, encoded=False):
        data = prepared(32 if kind == "qwen" else 16, kind if encoded else None)
        argv = [f"solver={solver}", "dset=images", f"datasource.train={data}", "device=cpu"]
        argv += ["optim.max_updates=4", "optim.updates_per_epoch=2", "optim.lr=3e-3"]
        argv += ["schedule.lr_scheduler=null"]
        argv += ["dataset.batch_size=4", "score.features=null", "generate.every=null"]
        argv += ["dataset.generate.num_samples=1", "logging.every=1"]
        reference = f"//pretrained/{pipeline(kind)}"
        if solver == "flow":
            return [*argv, f"continue_from={reference}", "sampler.steps=3", "sampler.guidance=1"]
        argv += [f"teacher={reference}", "compare.teacher_steps=2", f"{solver}.steps=[950,700,300]"]
        argv += ["dmd.interval=1"] * (solver == "dmd")
        return argv + [f"{solver}.guidance=2"] * (not kind.startswith("ddpm"))

    return overrides
