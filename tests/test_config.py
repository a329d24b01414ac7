"""Overrides, signatures, and what bad input gets."""

import shutil

import hydra
import pytest
from commands import DORA
from hypothesis import given
from hypothesis import strategies as st
from support import folder_of, train

from stillhouse.base.errors import UserError
from stillhouse.builders import get_solver
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.config.config_files import options
from stillhouse.config.defaults import CONFIG_DIR
from stillhouse.config.solvers import SOLVERS
from stillhouse.config.unused_keys import unused_keys
from stillhouse.engine.world import World
from stillhouse.launch.main import Main
from stillhouse.launch.parents import parents_of
from stillhouse.solvers.dmd import DMDSolver


def sig(*argv):
    return Main().get_xp(argv).sig


@pytest.mark.parametrize(
    ("argument", "says"),
    [
        ("optim.lrr=1", ["optim.lrr", "Did you mean 'optim.lr'"]),
        ("+optim.lrr=1", ["optim.lrr", "Did you mean 'optim.lr'"]),
        ("++optm.lr=1", ["optm.lr", "Did you mean 'optim.lr'"]),
        ("lr=1", ["Did you mean 'optim.lr'"]),
        ("batch_size=8", ["Did you mean 'dataset.batch_size'"]),
        ("solvr=flow", ["Did you mean 'solver'"]),
        ("optim.lr=abc", ["optim.lr", "abc", "number"]),
        ("optim.lr=nan", ["optim.lr", "finite"]),
        ("optim.epochs=1.5", ["optim.epochs", "integer"]),
        ("optim.epochs=true", ["optim.epochs", "integer"]),
        ("compile=maybe", ["compile", "boolean"]),
        ("optim=null", ["optim", "section"]),
        ("optim.lr=${nowhere}", ["optim.lr", "nowhere"]),
        ("optim.lr=${", ["optim.lr"]),
        ("optim.lr=1,2", ["several values"]),
        ("optim.adam.betas=[0.9]", ["optim.adam.betas"]),
        ("solver=dmdd", ["Did you mean 'dmd'"]),
        ("dset=digit", ["Did you mean 'digits'"]),
        ("model=dit/smal", ["Did you mean 'dit/small'"]),
        ("optim.optimizer=adamww", ["optim.optimizer", "Did you mean 'adamw'"]),
        ("schedule.lr_scheduler=cosin", ["Did you mean 'cosine'"]),
        ("dataset.batch_size=0", ["dataset.batch_size=0", "equal to 1"]),
        ("optim.accumulate=33", ["optim.accumulate=33", "at least 33"]),
        ("dmd.steps=[500,1000]", ["descend", "Did you mean [1000,500]"]),
        ("dmd.steps=[1000,1000]", ["descend", "Did you mean [1000]"]),
        ("dmd.steps=[]", ["descend"]),
        ("dmd.steps=[1000,0]", ["above 0"]),
        ("teacher=nowhere/run", ["teacher", "nowhere/run", "does not exist"]),
        ("teacher=atuo", ["Did you mean 'auto'"]),
        ("critic=//sig/00000000", ["critic", "00000000"]),
        ("student=auto", ["student", "does not exist"]),
        ("generate.prompts=[7,seven]", ["Unknown class 'seven'", "0, 1, 2"]),
        ("freeze=[block.0]", ["freeze", "Did you mean 'blocks.0'"]),
        ("freeze=['*']", ["no parameter to train"]),
        ("model.patch=3", ["model.patch=3", "[1, 2, 4, 8]"]),
        ("device=gpu", ["Unknown device 'gpu'", "cuda"]),
        ("datasource.train=/data", ["datasource.train", "dset=fashion_mnist"]),
        ("flow.shift=3", ["solver=flow"]),
        ("execute_only=evaluate", ["no checkpoint", "continue_from"]),
        ("~seed", ["seed=null"]),
        ("recipe=dmd_digit", ["Did you mean 'dmd_digits'"]),
        ("dset=images", ["datasource.train=PATH"]),
        ("dataset.fixed_noise=true", ["solver=flow"]),
        ("seed", ["key=value"]),
        ("slurm.gpus=2", ["cluster.yaml"]),
        ("dora.dir=x", ["STILLHOUSE_DIR"]),
    ],
)
def test_bad_input_is_named_before_any_training(outputs, argument, says):
    with pytest.raises(UserError) as error:
        train("solver=dmd", "dset=debug", argument)
    assert all(part in str(error.value) for part in says), error.value
    assert len(str(error.value).splitlines()) <= 4
    assert not list(outputs.rglob("metrics.jsonl"))


@pytest.mark.parametrize("argument", ["+optim.lrr=1", "teacher=nowhere"])
def test_the_command_prints_no_traceback(start, argument):
    process = start(*DORA, "run", "solver=dmd", argument)
    assert process.wait() == 1
    assert "Error: " in process.output and len(process.output.splitlines()) <= 4


def test_a_reference_must_suit_its_role(teacher, student):
    with pytest.raises(UserError, match="is a distilled model"):
        train("solver=dmd", f"teacher={student}")
    with pytest.raises(UserError, match=r"model\.width=64 would be ignored"):
        train("solver=dmd", f"teacher={teacher}", "model.width=64")
    with pytest.raises(UserError, match=f"Did you mean '{teacher}'"):
        train("solver=dmd", f"teacher={teacher}x")


def test_one_config_has_one_signature():
    assert sig() == sig("solver=flow", "dset=digits", "model=dit/tiny", "seed=0")
    assert sig("dset=fashion_mnist") == sig("model=dit/small", "dset=fashion_mnist")
    assert sig("flow.shift=3", "+seed=1") == sig("seed=2", "seed=1", "flow.shift=3.0")
    assert sig("optim={lr:0.5}") == sig("optim.lr=5e-1")
    executed = [
        "device=cpu",
        "compile=true",
        "optim.accumulate=2",
        "fsdp.use=true",
        "num_threads=1",
    ]
    executed += ["activation_checkpointing=true", "dataset.num_workers=2", "checkpoint.every=5"]
    executed += ["logging.every=1", "logging.log_wandb=true", "wandb.name=a", "execute_only=valid"]
    assert sig(*executed) == sig()
    changed = ["seed=1", "autocast=true", "model=dit/micro", "solver=dmd", "dataset.replicate=true"]
    assert len({sig(), *map(sig, changed)}) == len(changed) + 1


def test_signatures_stay_as_released():
    assert (sig("solver=dmd"), sig("seed=1", "optim.lr=0.5")) == ("d86dae6b", "a9b319a0")


def test_a_parent_inherits_only_data_and_model():
    def teacher_of(*argv):
        return Main().xp_of(parents_of(compose(["solver=dmd", *argv]))["teacher"]).sig

    assert teacher_of("seed=3", "optim.lr=1", "dataset.batch_size=8", "device=cpu") == sig()
    shared = ["dset=fashion_mnist", "datasource.train=a b", "model=dit/micro", "model.depth=5"]
    assert teacher_of(*shared) == sig(*shared)


def test_max_updates_is_never_cut_short_by_a_default():
    def total(*argv):
        return compose(["dset=debug", *argv]).cfg.optim.total_updates

    assert (total(), total("optim.max_updates=7"), total("optim.max_updates=999")) == (100, 7, 999)
    assert total("optim.max_updates=999", "optim.epochs=3") == 150


def test_a_setting_without_effect_is_reported():
    run = compose(["schedule.step.gamma=0.1", "fsdp.shard_size=2", "optim.ema.decay=0.9"])
    assert unused_keys(run) == {
        "schedule.step.gamma": "schedule.lr_scheduler=cosine",
        "fsdp.shard_size": "fsdp.use=false",
    }


@pytest.mark.parametrize("path", ["Übung/собака", "a (1)/[b], c", "x=y", "007", "it's", "a$b{c}"])
def test_paths_need_no_quotes(path):
    assert compose([f"datasource.train={path}"]).cfg.datasource.train == path


@given(st.text(st.sampled_from("aÜ犬 '\"\\,[]=:{}"), min_size=1))
def test_a_grid_passes_any_path_through(path):
    main = Main()
    xp = main.get_xp(main.value_to_argv({"datasource.train": path}))
    assert compose(xp.argv).cfg.datasource.train == xp.cfg.datasource.train == path


@pytest.mark.parametrize("dset", options("dset"))
def test_every_dset_composes(dset):
    solver = "compression" if dset in ("asterisk", "audio", "tones") else "flow"
    solver = "tts" if dset in ("letters", "spoken", "speech") else solver
    assert compose([f"solver={solver}", f"dset={dset}"]).delta == {"solver": solver, "dset": dset}


@pytest.mark.parametrize("model", options("model"))
@pytest.mark.xdist_group("composing")
def test_every_model_composes(model):
    solvers = {"spectral": "compression", "seanet": "compression", "unet": "diffusion"}
    solvers |= dict.fromkeys(["filter", "spectrogram"], "diffusion")
    solvers |= {"lm": "musicgen", "bytes": "tts", "qwen3": "tts"}
    solver = solvers.get(model.partition("/")[0], "dmd")
    assert compose([f"solver={solver}", f"model={model}"]).cfg.solver == solver


SMALL_DATA = ("digits", "moving_digits", "fashion_mnist")


@pytest.mark.parametrize("recipe", options("recipe"))
@pytest.mark.xdist_group("composing")
def test_every_recipe_file_is_for_a_pair_or_stands_alone(recipe):
    solver = next((name for name in SOLVERS if recipe.startswith(f"{name}_")), "")
    dset = recipe.removeprefix(f"{solver}_")
    if (name := dset.removesuffix("_pretrained")) in options("dset"):
        pair = [f"solver={solver}", f"dset={name}"]
        pair += ["continue_from=//pretrained/any"] * (name != dset)
        assert sig(*pair, f"recipe={recipe}") == sig(*pair)
    elif data := next((name for name in SMALL_DATA if dset.startswith(f"{name}_")), None):
        run = compose([f"recipe={recipe}"])  # a variant of a pair's recipe
        assert (run.cfg.solver, run.delta["dset"]) == (solver, data)
    elif recipe.endswith("_moving_digits"):  # a stage of Causal Forcing, which trains its parents
        run = compose([f"recipe={recipe}"])
        assert run.delta["dset"] == "moving_digits" and run.cfg.stays_causal() and parents_of(run)
    elif recipe not in (
        "job",
        "large_images",
        "none",
        "wan",
        "compression_seanet",
        "compression_pretrained",
        "diffusion_unet",
        "diffusion_filter",
        "diffusion_spectrogram",
        "few_step_sounds",
        "tts_pretrained",
        *(
            f"{solver}_{name}"
            for solver in ("musicgen", "audiogen")
            for name in ("lm", "pretrained")
        ),
    ):  # parts
        run = compose([f"recipe={recipe}", *["student=//sig/any"] * recipe.startswith("self_f")])
        assert run.delta["dset"] != "digits" and not parents_of(run)


def test_get_solver_takes_a_config_from_plain_hydra(teacher):
    with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        folder_of("seed=1")  # ours leaves the caller's Hydra alone
        cfg = hydra.compose("config", ["solver=dmd"])
    with pytest.raises(UserError, match="teacher=auto needs `dora run`"):
        get_solver(cfg)
    cfg.teacher = str(teacher)
    assert isinstance(get_solver(cfg), DMDSolver)


def test_users_have_config_groups_of_their_own(home):
    text = "\ufeff# @package _global_\r\ndefaults: [debug, _self_]\r\n\r\nseed: 5  # Übung\r\n"
    (home / "config/dset/mine.yaml").write_bytes(text.encode())
    cfg = compose(["dset=mine"]).cfg
    assert (cfg.seed, cfg.model.width) == (5, 32)
    assert assemble(cfg, World(), "mine").data.batch_size == 32
    (home / "config/dset/typo.yaml").write_text("# @package _global_\nsed: 5\n")
    with pytest.raises(UserError, match="Did you mean 'seed'"):
        compose(["dset=typo"])
    shutil.copy(home / "config/dset/mine.yaml", home / "config/dset/digits.yaml")
    with pytest.raises(UserError, match="hidden by a shipped file"):
        compose(["dset=digits"])


def write_configs(home, texts):
    for name, text in texts.items():
        (path := home / "config" / f"{name}.yaml").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())


def test_a_new_group_stands_for_overrides(home):
    lab = "\ufeffsolver: dmd\r\nlogging: {every: 7}\r\noptim: {lr: 3e-4, adam: {eps: 1e-6}}\r\n"
    own = {"site/lab": lab, "optim/quick": "epochs: 1", "site/bad": "defaults: [lab]"}
    write_configs(home, own | {"site/packed": "# A note\n# @package optim.ema\ndecay: 0.5"})
    run = compose(["optim.lr=0.1", "+site=lab", "optim=quick"])
    typed = [
        "solver=dmd",
        "logging.every=7",
        "optim.lr=0.1",
        "optim.adam.eps=1e-6",
        "optim.epochs=1",
    ]
    assert (run.cfg, run.delta) == (compose(typed).cfg, compose(typed).delta)
    assert compose(["site=packed"]).cfg.optim.ema.decay == 0.5
    for choice, says in (("lob", "Did you mean 'lab'"), ("bad", "write a recipe")):
        with pytest.raises(UserError, match=says):
            compose([f"site={choice}"])


def test_own_files_need_no_package_line_and_a_broken_one_stops_only_its_users(home):
    own = {"recipe/mine": "seed: 5", "model/dit/mine": "defaults: [dit/micro, _self_]\ndepth: 7"}
    own |= {"recipe/old": "# café".encode("latin-1"), "recipe/flow_debug": "a: 1\na: 2"}
    write_configs(home, own)
    cfg = compose(["recipe=mine", "model=dit/mine"]).cfg
    assert (cfg.seed, cfg.model.depth, cfg.model.width) == (5, 7, 32)
    for choice, says in (
        ("recipe=old", "old.yaml.*UTF-8"),
        ("dset=debug", "flow_debug.yaml.*twice"),
    ):
        with pytest.raises(UserError, match=says):
            compose([choice])


def test_an_own_dset_gets_the_rates_for_a_pretrained_model(home):
    write_configs(home, {"dset/photos": "defaults: [images, _self_]"})
    run = compose(["solver=dmd", "dset=photos", "teacher=//pretrained/a/b"])
    assert run.recipe == "dmd_images_pretrained"
