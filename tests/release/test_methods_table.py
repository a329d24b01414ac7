"""The README's table of methods is current, and every pair in it trains."""

import math
from functools import partial

import pytest
from images.family_toys import write_family
from methods_table import CAUSAL, LEARNED, MARKED, NAMES, README, RELEASED, solvers_of, table
from released_codecs import write_codec
from support import SHORT_AUDIO, logged, parent_of, solver_arguments, sound_arguments, train
from toys import write_pipeline

from stillhouse.base.errors import UserError
from stillhouse.cards.references import resolve
from stillhouse.config.solvers import SOLVERS
from stillhouse.models.family import FAMILIES

TOYS = {"wan": "toy-wan", "qwen_image": "toy-qwen-image", "stable_audio": "toy-stable-audio"}
WRITERS = {
    **{"unet": partial(write_pipeline, "ddpm"), "text_unet": partial(write_pipeline, "sd")},
    **{"flux": partial(write_family, "flux_dev"), "sd3": partial(write_family, "sd3.5")},
    **{name: partial(write_family, name) for name in ("sdxl", "sana", "z_image")},
    **{name: partial(write_codec, name) for name in ("mimi", "dac", "xcodec")},
}
FRESH = {"seanet": "seanet", "band_filter": "filter", "band_spectrogram": "spectrogram"}
BRIEF = ["device=cpu", "optim.max_updates=2", "dataset.batch_size=2", "logging.every=1"]
SMALL_CLIPS = ["dataset.height=16", "dataset.width=16", "dataset.latent_frames=6"]
ONE_SAMPLE = ["dataset.generate.num_samples=1", "dataset.train.num_samples=4"]
OWN = {
    "flow": ["sampler.steps=1"],
    "ode_init": ["ode_init.trajectories=2", "ode_init.teacher_steps=4"],
}


def test_the_readme_has_the_registries_table():
    assert MARKED.search(README.read_text())[0] == table(), "Run python tests/methods_table.py"
    assert {*NAMES} == {name for name in FAMILIES if solvers_of(name)}
    assert {*SOLVERS} == {solver for name in NAMES for solver in solvers_of(name)}
    assert len(solvers_of("dit")) == 7
    claims = [*((k, names) for k, (_, names) in LEARNED.items()), *RELEASED.items()]
    assert all({*names.split()} <= {*solvers_of(family)} for family, names in claims)


@pytest.fixture
def arguments(request, shared):
    """The overrides with which a solver trains a tiny instance of a family."""
    fixture = request.getfixturevalue

    def start(family):
        if family in WRITERS:
            return f"//pretrained/{shared(f'table {family}', WRITERS[family])}"
        if family == "sound_dit":
            return fixture("finished")(*sound_arguments(fixture("codec"), fixture("text_encoder")))
        return TOYS.get(family) or fixture("teacher")

    def of(solver, family):
        if FAMILIES[family].task == "denoiser":
            key = "continue_from" if solver == "flow" else "teacher"
            own = OWN.get(solver, ["compare.teacher_steps=1"])
            own = [*own, *["student=null"] * (solver == "self_forcing")]
            own += SMALL_CLIPS if family == "wan" else []
            return [f"solver={solver}", "dset=dummy", f"{key}={start(family)}", *ONE_SAMPLE, *own]
        if family in WRITERS:
            return [f"solver={solver}", *SHORT_AUDIO, f"continue_from={start(family)}"]
        usual = solver_arguments(solver, fixture(parent_of(solver)))
        if family in FRESH:
            return [
                *(each for each in usual if not each.startswith("model.")),
                f"model={FRESH[family]}/small",
            ]
        return usual

    return of


@pytest.mark.slow_except(family=list(FRESH))
@pytest.mark.parametrize(("family", "solver"), [(f, s) for f in NAMES for s in solvers_of(f)])
def test_each_pair_trains(family, solver, arguments):
    run = train(*arguments(solver, family), *BRIEF)
    assert resolve(run).card.model_family == family
    assert [math.isfinite(row["loss"]) for row in logged(run)] == [True, True]


@pytest.mark.slow
@pytest.mark.parametrize("solver", CAUSAL)
@pytest.mark.parametrize("family", ["dit", "stable_audio"])
def test_a_pair_that_the_table_lacks_is_refused(family, solver, arguments):
    with pytest.raises(UserError, match="cannot be causal"):
        train(*arguments(solver, family), *BRIEF)
