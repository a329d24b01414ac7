"""The warnings of a report, on healthy samples and on failed ones."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
from sklearn.datasets import load_sample_images
from sounds import sine
from support import solver_arguments, train

from stillhouse.data.digits import read_digits
from stillhouse.losses import gan
from stillhouse.losses.adversarial import Criteria
from stillhouse.modalities.sound_previews import write_clips
from stillhouse.models.audio.adversaries import Verdict
from stillhouse.pipelines.movies import tiled_frames, write_mp4
from stillhouse.pipelines.pictures import side_by_side, tile, write_png
from stillhouse.reports import sheets
from stillhouse.reports.failures import failures_of
from stillhouse.reports.pages import RunReport, write_page
from stillhouse.reports.runs import Run
from stillhouse.reports.sample_metadata import Cost, SampleMetadata

FAULTS = {
    "": lambda x: x,
    "Saturation": lambda x: (50 * (x - x.mean())).clamp(-1, 1),
    "Flat colour": lambda x: 1.5 * torch.rand(len(x), 3, 1, 1) - 0.75 + 0.01 * x,
    "Collapse onto a few samples": lambda x: (
        x[torch.arange(len(x)) % 3] + 0.01 * torch.randn_like(x)
    ),
}


def digits():
    return read_digits()[:48][0]


def photos():
    """Crops of scikit-learn's two photographs."""
    both = torch.tensor(np.stack(load_sample_images().images)).permute(0, 3, 1, 2) / 127.5 - 1
    crops = both[..., ::4, ::4].unfold(2, 40, 22).unfold(3, 40, 23).permute(0, 2, 3, 1, 4, 5)
    return crops.flatten(0, 2)[torch.randperm(48)]


def stem_in(run):
    (run / "samples").mkdir(exist_ok=True)
    return run / "samples" / "step_1"


def write_sheet(stem, panels, rows=4):
    write_png(side_by_side(panels, list("abcd")[:rows]), stem.with_suffix(".png"))
    costs = {role: Cost() for role in panels if role != "real"}
    SampleMetadata(costs=costs).write(stem, list("abcd")[:rows])


def named(run):
    return [failure.name.partition(" at update")[0] for failure in failures_of(Run.at(run))]


@pytest.mark.parametrize("shape", [(8, 8), (12, 12), (64, 64), (32, 16), (20, 48), (33, 100)])
@pytest.mark.parametrize(("columns", "real"), [(1, 0), (2, 1), (7, 7)])
def test_a_sheet_is_cut_into_the_samples_that_it_was_drawn_from(shape, columns, real):
    counts = {"real": real, "teacher": columns, "undistilled": columns, "student": columns}
    panels = {role: torch.rand(3 * n, 3, *shape) * 1.9 - 1 for role, n in counts.items() if n}
    titled = {f"{role}, 32 steps" if role != "real" else role: x for role, x in panels.items()}
    sheet = np.asarray(side_by_side(titled, ["a long name, Wjg", "", "#3"]))
    found = sheets.cut(sheet[None], 3, list(counts))
    assert list(found) == list(panels)
    for role, x in panels.items():
        drawn = [np.asarray(tile(each[None], 1, zoom=max(1, round(32 / shape[1])))) for each in x]
        assert np.array_equal(np.concatenate(found[role])[:, 0], drawn)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("reference", ["real", "teacher", None])
@pytest.mark.parametrize("data", [digits, photos])
def test_each_failure_of_pictures_is_named_alone(data, reference, fault, tmp_path):
    theirs, ours = data().chunk(2)
    panels = {reference: theirs} if reference else {}
    write_sheet(stem_in(tmp_path), panels | {"student": FAULTS[fault](ours)})
    assert named(tmp_path) == [fault] * bool(fault)


@pytest.mark.parametrize("fault", list(FAULTS)[1:])
def test_samples_that_are_as_the_data_is_have_not_failed(fault, tmp_path):
    real, ours = FAULTS[fault](photos()).chunk(2)
    write_sheet(stem_in(tmp_path), {"real": real, "model": ours})
    assert not named(tmp_path)


def test_with_one_real_picture_a_row_variety_is_held_against_the_teachers(tmp_path):
    real, teacher = photos().split([4, 24, 20])[:2]
    student = torch.lerp(real.repeat_interleave(6, dim=0), teacher, 0.3)
    write_sheet(stem_in(tmp_path), {"real": real, "teacher": teacher, "student": student})
    (failure,) = failures_of(Run.at(tmp_path))
    assert failure.name.startswith("Collapse") and "the teacher's" in failure.evidence


@pytest.mark.parametrize("fault", FAULTS)
def test_each_failure_of_clips_is_named(fault, tmp_path):
    (stem := stem_in(tmp_path)).mkdir()
    pictures = FAULTS[fault](photos()[:6]).repeat_interleave(2, 2).repeat_interleave(2, 3)
    for n, x in enumerate(pictures):
        clip = torch.stack([x.roll(2 * t, 2) for t in range(5)], dim=1)
        write_mp4(tiled_frames([clip[None]]), stem / f"{n}.mp4", 8)
    rows = [{"file_name": f"{n}.mp4", "caption": f"clip {n}"} for n in range(6)]
    (stem / "captions.json").write_text(json.dumps(rows))
    assert named(tmp_path) == [fault] * bool(fault)
    (stem / "0.mp4").write_bytes(b"cut short")
    assert named(tmp_path) == ["Unchecked samples"]


@pytest.mark.parametrize(
    ("real", "ours", "expected"),
    [(0.5, 0.9, []), (0.5, 3, ["Saturation"]), (0.5, 1e-4, ["Silence"]), (3, 3, []), (0, 0, [])],
)
def test_clipped_and_silent_sounds_are_named(real, ours, expected, tmp_path):
    (stem := stem_in(tmp_path)).mkdir()
    tone = torch.as_tensor(sine(200, 0.3, 8000)).float().view(1, -1)
    tone = tone / tone.max()
    write_clips({"real": real * tone, "sample": ours * tone}, stem / "000", 8000)
    assert named(tmp_path) == expected


def test_a_failure_after_the_best_checkpoint_is_on_the_page(tmp_path):
    real, ours = digits().chunk(2)
    write_sheet(stem := stem_in(tmp_path), {"real": real, "model": ours})
    (tmp_path / "model_card.yaml").write_text("step: 1")
    write_page([Run.at(tmp_path)], page := tmp_path / "report.html")
    assert "Warning" not in page.read_text()
    write_sheet(stem.with_name("step_2"), {"real": real, "model": ours * math.nan})
    for runs in (1, 2):
        write_page([Run.at(tmp_path)] * runs, page)
        assert page.read_text().count("Flat colour at update 2") == runs
    stem.with_suffix(".png").write_bytes(b"cut short")
    write_page([Run.at(tmp_path)], page)
    assert "Unchecked samples at update 1" in page.read_text()


def test_a_student_that_was_trained_too_fast_is_warned_of(teacher):
    run = train(*solver_arguments("dmd", teacher), "optim.lr=1", "dmd.gan.weight=0")
    assert "Warning: Saturation" in (run / "report.html").read_text()


@pytest.mark.parametrize("kind", ["logistic", "hinge", "hinge2", "mse"])
@pytest.mark.parametrize("normalize", [True, False])
def test_chance_is_the_least_loss_of_one_verdict_for_all(kind, normalize):
    config = {"adversarial.adversaries": ["mpd"], "mpd.periods": [2, 3, 5]}
    config |= {"adversarial.adv_loss": kind, "adversarial.normalize": normalize}
    run = Run("", config={"dmd.gan.weight": 0.1} if kind == "logistic" else config)

    def loss(logit):
        if kind == "logistic":
            return gan.discriminator_loss(logit, logit)
        verdict = Verdict([logit] * 3, [])
        return Criteria(kind, "l1", normalize).adversary(verdict, verdict)

    least = min(map(loss, torch.linspace(-2, 2, 17)))
    assert list(run.discriminators.values()) == [pytest.approx(float(least))]


@pytest.mark.parametrize(("last", "warned"), [(2 * math.log(2), True), (1.2, False)])
def test_a_discriminator_is_judged_by_how_it_ends(last, warned, student, tmp_path):
    shutil.copy(student / "run.json", tmp_path)
    rows = [{"step": n, "gan": last if n > 600 else 1.39 - warned} for n in range(10, 1001, 10)]
    for count, expected in ((5, False), (100, warned)):  # a young one is given time
        (tmp_path / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows[:count])))
        assert named(tmp_path) == ["Discriminator at chance"] * expected


def test_a_run_logs_one_warning_if_its_discriminator_stays_at_chance(student, tmp_path, caplog):
    shutil.copy(student / "run.json", tmp_path)
    rows = [{"step": n, "gan": 2 * math.log(2)} for n in range(10, 1001, 10)]
    report = RunReport(tmp_path)
    for count, warnings in ((5, 0), (50, 1), (100, 1)):
        (tmp_path / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows[:count])))
        report("end")
        assert caplog.text.count("Discriminator at chance") == warnings
