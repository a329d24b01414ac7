import pytest
from mixed import BRIEF, command, write_clips, write_pictures


@pytest.fixture(scope="session")
def pictures(shared):
    return shared("mixed/pictures", write_pictures)


@pytest.fixture(scope="session")
def clips(shared):
    return shared("mixed/clips", write_clips)


@pytest.fixture(scope="session")
def bucketed(shared, pictures, clips):
    """The prepared folders, by kind."""

    def folder(kind, source):
        flags = ["--buckets", "--size", 16]
        return shared(f"mixed/{kind} 16", lambda out: command("prepare", kind, source, out, *flags))

    return {"images": folder("images", pictures), "videos": folder("videos", clips)}


@pytest.fixture(scope="session")
def brief(bucketed, text_encoder, finished):
    """The overrides of a solver's run of two passes or so, on a fresh model and its students."""

    def overrides(solver, kind):
        argv = [f"solver={solver}", f"dset={kind}", f"datasource.train={bucketed[kind]}", *BRIEF]
        argv += ["score.features=pixels"] * (kind == "images")
        if solver == "flow":
            argv += [f"model={'dit' if kind == 'images' else 'wan'}/micro", "model.patch=4"]
            argv += [f"model.text_encoder={text_encoder}", "sampler.steps=2"]
            return argv + ["model.text_length=32"] * (kind == "videos")
        own = {
            "dmd": ["dmd.steps=[1000,500]", "dmd.interval=2", "dmd.gan.weight=0.1"],
            "ode_init": [
                "causal.chunk_size=2",
                "ode_init.teacher_steps=4",
                "ode_init.batch_size=3",
            ],
            "self_forcing": ["causal.chunk_size=2", "student=null", "dmd.steps=[1000,500]"],
        }
        teacher = finished(*overrides("flow", kind))
        return [*argv, f"teacher={teacher}", *own.get(solver, ())]

    return overrides
