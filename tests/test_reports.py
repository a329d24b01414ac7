"""The pages, in headless Chromium."""

import json
import os
import shutil
import tarfile
from base64 import b64decode
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from commands import STILLHOUSE
from PIL import Image
from playwright.sync_api import sync_playwright
from sounds import sine, write_sound
from support import (
    REPO,
    SHORT,
    card,
    folder_of,
    last_checkpoint,
    parent_of,
    solver_arguments,
    train,
)

from stillhouse.base.errors import UserError
from stillhouse.base.evaluations import Evaluation
from stillhouse.cli.report import write_report
from stillhouse.pipelines.pictures import row_name
from stillhouse.reports import charts, galleries, pages
from stillhouse.reports.curve_titles import titled_curves
from stillhouse.reports.ranking import rankings
from stillhouse.reports.runs import Run

HOSTILE = "</script><script>document.title='ran'</script><img src=x onerror=alert(1)> & {{ 6*7 }} Ü"
SCRIPTS = ["雪の中の猫" * 12, "قطة في الثلج!", "बर्फ़ में बिल्ली", "a cat 🐈", "Übung"]
PROGRESS = ["scored at update", "scored on", "last update", "state"]
PLAYABLE = "[...document.querySelectorAll('audio, video')].every(each => each.duration > 0)"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("REQUIRE_CHROMIUM") else pytest.skip)("it needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a copy that stands alone, offline. Any error, dialog or other request is a fault."""
    context, faults = browser.new_context(offline=True), []

    def open_page(path):
        (alone := tmp_path / "alone").mkdir(exist_ok=True)
        address, page = shutil.copy(path, alone / "page.html").as_uri(), context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: faults.append(dialog.dismiss()))
        page.on("console", lambda line: faults.append(line.text))
        page.on("request", lambda r: r.url.startswith(("data:", address)) or faults.append(r.url))
        page.goto(address)
        return page

    yield open_page
    context.close()
    assert not faults


def texts(page, selector):
    return [text.strip() for text in page.locator(selector).all_text_contents()]


def test_every_solvers_run_shows_its_samples_scores_and_curves(args, finished, visit):
    run = finished(*args)
    page, solver = visit(run / "report.html"), card(run)["solver"]
    assert texts(page, "h1") == [f"{solver} {run.name}"] and texts(page, "h2")[0].startswith(
        "Samples"
    )
    titles = [title.removesuffix(" (log scale)") for title in texts(page, ".charts figcaption")]
    learners = json.loads((last_checkpoint(run) / "state.json").read_text())["learners"]
    losses = [title for title in titles if title.endswith(" loss") and "valid" not in title]
    assert {title.split()[0] for title in losses} == set(learners)
    assert page.locator("polyline").count() > 3
    assert "optim.updates_per_epoch" in texts(page, "#settings th")
    assert "seed" not in texts(page, "#settings th") and "device" not in texts(page, "#settings th")
    own = [v for k, v in card(run)["scores"]["evaluate"].items() if "/" not in k and v is not None]
    assert {f"{value:.4g}" for value in own} <= set(texts(page, "#scores tr:last-child td"))
    assert set(card(run)["parents"]) <= set(texts(page, "#lineage th"))
    shown = {kind for kind in ("img", "video", "audio") if page.locator(f"#samples {kind}").count()}
    media = {"teacher": {"img"}, "video_teacher": {"video"}}
    assert shown == media.get(parent_of(solver), {"img", "audio"})
    page.wait_for_function(f"() => {PLAYABLE}")
    page.locator("#samples :is(img, video)").first.scroll_into_view_if_needed()
    seen = "document.querySelector('#samples :is(img, video)')"
    page.wait_for_function(f"() => {seen}.naturalWidth > 0 || ({seen}.loop && !{seen}.paused)")
    timed = texts(page, "#samples thead b")
    assert ("teacher" in timed) == ("teacher" in card(run)["parents"])
    assert "a sample" in page.locator("#samples thead").inner_text()


def test_captions_and_names_stay_text(args_of_speech, visit, tmp_path):
    run = train(*args_of_speech, f'generate.prompts=["{HOSTILE}"]', "optim.max_updates=1")
    odd = shutil.copytree(run, tmp_path / "<b>&amp;")
    record = json.loads((odd / "run.json").read_text())
    record["settings"]["<i>key"] = HOSTILE
    (odd / "run.json").write_text(json.dumps(record))
    write_report([str(run), str(odd)], None, tmp_path / "both.html")
    assert texts(visit(run / "report.html"), ".caption p") == [HOSTILE]
    page = visit(tmp_path / "both.html")
    assert texts(page, ".caption p") == [HOSTILE] and HOSTILE in texts(page, "td")
    assert "tts <b>&amp;" in texts(page, "td label") and "<i>key" in texts(page, "th")
    assert page.title() == "2 runs · Stillhouse" and page.locator("script").count() == 1


@pytest.fixture
def args_of_speech(codec):
    return [*solver_arguments("tts", codec), "batch_tokens=512"]


def test_a_comparison_has_only_what_differs_and_sorts(teacher, visit, start, home, tmp_path):
    common = [*solver_arguments("dmd", teacher), "optim.max_updates=4"]
    (home / "grids" / "rates.py").write_text(
        "from stillhouse.grids import Grid\n"
        "rates = [{'optim.lr': rate} for rate in (2e-3, 9e-5, 1e-2, 0.5)]\n"
        f"explorer = Grid(lambda launcher: [launcher({common}, each) for each in rates])"
    )
    with pytest.raises(UserError, match="No run of rates has begun"):
        write_report([], "rates", tmp_path / "grid.html")
    runs = [train(*common, f"optim.lr={rate}") for rate in (2e-3, 9e-5, 1e-2)]
    start(*STILLHOUSE, "report", "--grid", "rates", "-o", "new/grid.html").succeed()
    page = visit(tmp_path / "new" / "grid.html")
    scores = ["fd ↓", "precision ↑", "recall ↑", "accuracy ↑", "nearest"]
    assert texts(page, "#runs th")[1:] == [*scores, *PROGRESS, "optim.lr"]
    fd, accuracy = ([card(r)["scores"]["evaluate"][k] for r in runs] for k in ("fd", "accuracy"))
    assert texts(page, "#runs tr:has(.star) label") == [f"dmd {runs[np.argmin(fd)].name}"]
    assert texts(page, "#runs td:nth-child(2).best") == [f"{min(fd):.4g}"]
    assert set(texts(page, "#runs td:nth-child(5).best")) == {f"{max(accuracy):.4g}"}
    assert not texts(page, "#runs td:nth-child(6).best")
    assert texts(page, "#runs td:nth-last-child(2)") == ["finished"] * 3 + ["not begun"]
    for expected in (["9e-05", "0.002", "0.01", "0.5"], ["0.5", "0.01", "0.002", "9e-05"]):
        page.get_by_role("button", name="optim.lr").click()
        assert texts(page, "#runs td:last-child") == expected
    assert texts(page, "#samples th:visible bdi") == [f"dmd {runs[n].name}" for n in (2, 0, 1)]
    assert page.locator("[aria-label='critic loss against update'] polyline").count() == 3
    dots = page.locator("[aria-label='fd against seconds per sample'] circle")
    assert dots.count() == 9  # with each teacher, and each undistilled one
    page.get_by_label(f"dmd {runs[0].name}", exact=True).uncheck()
    assert dots.locator("visible=true").count() == 6 and len(texts(page, "th:visible bdi")) == 2


@pytest.mark.slow
def test_a_hundred_long_runs_make_a_small_page(student, visit, tmp_path, monkeypatch):
    rows = (
        f'{{"step": {n}, "loss": {1 + (n == 54_321) + 1 / n:.5f}}}\n' for n in range(1, 100_001)
    )
    (tmp_path / "metrics.jsonl").write_text("".join(rows) + '{"step": 1000')  # cut short
    first = shutil.copytree(student, tmp_path / "0", ignore=shutil.ignore_patterns("checkpoints"))
    shutil.copy(tmp_path / "metrics.jsonl", first)
    (long := Run.at(first)).curves["loss"]
    monkeypatch.setattr(Run, "curves", long.curves)  # the same file, which is then read once
    for number in range(1, 100):
        shutil.copytree(first, tmp_path / str(number), copy_function=os.link)
    write_report([str(tmp_path / str(number)) for number in range(100)], None, tmp_path / "a.html")
    page = visit(tmp_path / "a.html")
    assert (tmp_path / "a.html").stat().st_size < 12e6 and page.locator("*").count() < 20_000
    assert texts(page, "#runs td:nth-last-child(2)") == ["100000"] * 100
    assert page.locator("#samples img").count() == 1000
    chart = charts.line_chart(
        "", {0: long.curves["loss"]}, 300
    )  # alone, it keeps one update's spike
    heights = np.array([point.split(",") for point in chart.lines[0].band.split()], dtype=float)
    assert (heights[:, 1] < chart.y(np.array(1.99))).sum() == 2


def test_samples_beyond_the_limit_are_named(student, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "MEDIA_BYTES", 100)
    write_report([str(student / "model_card.yaml")], None, tmp_path / "a.html")
    text = (tmp_path / "a.html").read_text()
    assert "<img" not in text and "would make this page too large" in text


def test_sounds_too_long_for_their_share_are_cut_short(tmp_path):
    write_sound(tmp_path / "samples" / "step_1" / "0_model.wav", sine(200, 10, 8000), 8000)
    (tmp_path / "samples" / "step_1" / "0.txt").write_text("a tone")
    (column,) = galleries.of_result(Run.at(tmp_path), room=16_044).columns
    assert [each.note for each in column.cells["a tone", 1]] == ["first 1.0 s"]
    assert column.nbytes == 16_044


def test_close_values_have_ticks_that_differ():
    ticks = charts.Axis.over(np.array([392.4061, 392.4064]), 0, 100).ticks
    assert len({text for _, text in ticks}) == len(ticks) > 2


def test_a_row_in_a_script_that_the_font_lacks_is_numbered():
    assert [row_name(caption, 3) for caption in SCRIPTS] == ["#3"] * len(SCRIPTS)
    names = [row_name(caption, 3) for caption in ("a\ncat", "long " * 20, "x" * 50)]
    assert names == ["a cat", "long " * 7 + "long…", "x" * 39 + "…"]


def test_captions_in_any_script_are_text_beside_their_samples(teacher, visit, tmp_path):
    run = copy_of(teacher, tmp_path / "run")
    for path in (run / "samples").glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"captions": SCRIPTS * 2}))
    page = visit(report_of(tmp_path, run))
    page.set_viewport_size({"width": 380, "height": 800})
    assert texts(page, "#samples tr:has(img) .caption") == SCRIPTS * 2
    captions = page.locator("#samples .caption p")
    ways = captions.evaluate_all("all => all.map(each => getComputedStyle(each).direction)")
    assert ways[:3] == ["ltr", "rtl", "ltr"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def copy_of(run, folder):
    """A copy of a run, as pruning leaves it."""
    return shutil.copytree(run, folder, ignore=shutil.ignore_patterns("state"))


def report_of(folder, *runs):
    write_report(list(map(str, runs)), None, folder / "report.html")
    return folder / "report.html"


def test_scores_carry_their_own_step_and_later_ones_are_shown(teacher, student, visit, tmp_path):
    run = copy_of(student, tmp_path / "run")
    (run / "model_card.yaml").write_text(yaml.safe_dump(card(run) | {"step": 10}))
    for step, overrides, scores in [
        (20, (HOSTILE,), {"fd": 0.125, "teacher/fd": 0.5}),
        (10, (), {"kid": float("nan")}),
    ]:
        Evaluation(step=step, overrides=overrides, time="2026-01-02", scores=scores).append_to(run)
    page = visit(report_of(tmp_path, run))
    assert texts(page, "h2")[:2] == ["Samples of update 10", "Scores of update 10, on evaluate"]
    assert texts(page, "#evaluations th")[3:5] == ["fd ↓", "kid ↓"]
    assert texts(page, "#evaluations td") == [
        *("20", HOSTILE, "this run", "0.125", "", "2026-01-02"),
        *("", "", "teacher", "0.5", "", ""),
        *("10", "none", "this run", "", "nan", "2026-01-02"),
    ]
    page = visit(report_of(tmp_path, run, teacher))
    assert texts(page, "#runs tbody tr:first-child td")[6:10] == [
        "10",
        "evaluate",
        "20",
        "finished",
    ]
    assert "0.125" in texts(page, "#evaluations td")
    (run / "scores.jsonl").write_text("not JSON\n" * 2)
    assert "scores.jsonl" in texts(visit(report_of(tmp_path, run)), "#evaluations p")[0]


def test_a_prompt_has_one_row_across_runs_and_checkpoints(teacher, student, visit, tmp_path):
    def first_sample(image):
        data = b64decode(image.get_attribute("src").partition(",")[2])
        return np.asarray(Image.open(BytesIO(data)))[:32, :32]

    reseeded = copy_of(student, tmp_path / "reseeded")
    record = json.loads((reseeded / "run.json").read_text())
    record["config"]["seed"] += 1
    (reseeded / "run.json").write_text(json.dumps(record))
    page = visit(report_of(tmp_path, teacher, student, reseeded))
    assert texts(page, "#samples .caption p") == list("0123456789")
    assert ["other seeds" in text for text in texts(page, "th.result")] == [False, False, True]
    row = page.locator("#samples tbody tr").nth(3)
    assert row.locator("img:visible").count() == 3
    page.get_by_label("Other checkpoints").check()
    assert row.locator("img:visible").count() == sum(
        len(Run.at(run).sampled_steps) for run in (teacher, student, reseeded)
    )
    # A student's teacher draws the noise that it drew in its own run.
    own = first_sample(row.locator("[data-run='0'].result img"))
    assert (own == first_sample(row.locator("[data-run='1'] [alt='teacher: 3']"))).all()
    assert (own != first_sample(row.locator("[data-run='1'].result img"))).any()


def test_only_runs_that_were_scored_alike_are_ranked():
    def run(fd, recall, stage="evaluate", **config):
        scores = {stage: {"fd": fd, "recall": recall, "motion": fd}}
        return Run("", config=config, card={"scores": scores}, best_by="fd")

    apart = [run(0.0, 1.0, "valid"), run(0.0, 1.0, **{"datasource.kind": "images"})]
    (ranking,) = rankings([run(None, 0.1), run(2.0, 0.9), run(1.0, 0.9), *apart])
    assert ranking.runs == [0, 1, 2] and ranking.best == {"fd": [2], "recall": [1, 2], "motion": []}


def test_each_loss_is_titled_with_its_owner(student, tmp_path):
    unsaved = shutil.copytree(student, tmp_path / "run", ignore=lambda *_: ["checkpoints"])
    for run in (student, unsaved):
        titles = {name: title for title, name in titled_curves(Run.at(run)).items()}
        assert [titles[name] for name in ("loss", "student_loss", "gan", "student_gan")] == [
            *("critic loss", "student loss"),
            *("discriminator loss, in the critic", "student adversarial loss"),
        ]


def test_a_released_run_has_its_samples_by_prompt(teacher, visit, tmp_path):
    with tarfile.open(REPO / "tests" / "stored" / "v1" / "run.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for others, rows in (([], "0"), ([teacher], "0123456789")):
        page = visit(report_of(tmp_path, tmp_path / "run", *others))
        assert texts(page, "#samples tr:has(img) .caption") == list(rows)
        assert "model loss" in texts(page, "figcaption")


def test_a_run_that_diverges_leaves_its_curves():
    with pytest.raises(UserError, match="non-finite"):
        train(*(argv := ["dset=debug", "optim.lr=1e9", "optim.max_norm=0"]))
    assert "Unfinished" in (folder_of(*argv) / "report.html").read_text()


def test_a_report_follows_the_run_and_never_stops_it(monkeypatch, caplog):
    write, seen = pages.write_page, []

    def failing_once(runs, path):
        seen.append((runs[0].step, runs[0].state))
        return write(runs, path) if len(seen) > 1 else 1 / 0

    monkeypatch.setattr(pages, "write_page", failing_once)
    train(*SHORT)
    assert seen == [(10, "unfinished"), (20, "unfinished"), (20, "finished")]
    assert "Could not update report.html" in caplog.text
    assert "Finished, at update 20" in (folder_of(*SHORT) / "report.html").read_text()


def test_training_does_not_wait_for_a_slow_page_after_every_epoch(monkeypatch):
    clock, seen = SimpleNamespace(now=0), []

    def slow(runs, path):
        seen.append((runs[0].step, runs[0].state))
        clock.now += 20

    monkeypatch.setattr(pages, "write_page", slow)
    monkeypatch.setattr(pages, "time", SimpleNamespace(monotonic=lambda: clock.now))
    run = train(*SHORT, "optim.epochs=3", "optim.updates_per_epoch=1")
    assert seen == [(1, "unfinished"), (3, "finished")]
    (report := pages.RunReport(run))("epoch")
    for waited, pages_written in ((1999, 3), (2, 4)):
        clock.now += waited
        report("epoch")
        assert len(seen) == pages_written
