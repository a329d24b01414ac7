"""The pages, in headless Chromium."""

import json
import os
import shutil

import numpy as np
import pytest
from commands import STILLHOUSE
from playwright.sync_api import sync_playwright
from sounds import sine, write_sound
from support import SHORT, card, folder_of, parent_of, solver_arguments, train

from stillhouse.base.errors import UserError
from stillhouse.cli.report import write_report
from stillhouse.pipelines.pictures import row_name
from stillhouse.reports import charts, pages
from stillhouse.reports.gallery import gallery_of
from stillhouse.reports.runs import Run

HOSTILE = "</script><script>document.title='ran'</script><img src=x onerror=alert(1)> & {{ 6*7 }} Ü"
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
    assert texts(page, "h1") == [f"{solver} {run.name}"] and len(texts(page, "summary")) >= 1
    assert "loss" in texts(page, ".charts figcaption") and page.locator("polyline").count() > 3
    assert "optim.updates_per_epoch" in texts(page, "#settings th")
    assert "seed" not in texts(page, "#settings th") and "device" not in texts(page, "#settings th")
    own = [v for k, v in card(run)["scores"]["evaluate"].items() if "/" not in k and v is not None]
    assert {f"{value:.4g}" for value in own} <= set(texts(page, "#scores tr:last-child td"))
    assert set(card(run)["parents"]) <= set(texts(page, "#lineage th"))
    shown = {kind for kind in ("img", "video", "audio") if page.locator(f"[open] {kind}").count()}
    media = {"teacher": {"img"}, "video_teacher": {"video"}}
    assert shown == media.get(parent_of(solver), {"img", "audio"})
    page.wait_for_function(f"() => {PLAYABLE}")
    page.locator("[open] :is(img, video)").first.scroll_into_view_if_needed()
    seen = "document.querySelector('[open] :is(img, video)')"
    page.wait_for_function(f"() => {seen}.naturalWidth > 0 || ({seen}.loop && !{seen}.paused)")
    timed = texts(page, "[open] .costs b")
    assert timed[0] == ("teacher" if "teacher" in card(run)["parents"] else "model")


def test_captions_and_names_stay_text(args_of_speech, visit, tmp_path):
    run = train(*args_of_speech, f'generate.prompts=["{HOSTILE}"]', "optim.max_updates=1")
    odd = shutil.copytree(run, tmp_path / "<b>&amp;")
    record = json.loads((odd / "run.json").read_text())
    record["settings"]["<i>key"] = HOSTILE
    (odd / "run.json").write_text(json.dumps(record))
    write_report([str(run), str(odd)], None, tmp_path / "both.html")
    assert texts(visit(run / "report.html"), ".caption") == [HOSTILE]
    page = visit(tmp_path / "both.html")
    assert texts(page, ".caption") == [HOSTILE] * 2 and HOSTILE in texts(page, "td")
    assert "tts <b>&amp;" in texts(page, "td") and "<i>key" in texts(page, "th")
    assert page.title() == "2 runs · Stillhouse" and page.locator("script").count() == 1


@pytest.fixture
def args_of_speech(codec):
    return [*solver_arguments("tts", codec), "batch_tokens=512"]


def test_a_comparison_has_only_what_differs_and_sorts(teacher, visit, start, home, tmp_path):
    common = [*solver_arguments("dmd", teacher), "optim.max_updates=2"]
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
    assert texts(page, "#runs th")[1:-3] == ["optim.lr", *Run.at(runs[0]).scores]
    assert texts(page, "#runs td:last-child") == ["finished"] * 3 + ["not begun"]
    for expected in (["9e-05", "0.002", "0.01", "0.5"], ["0.5", "0.01", "0.002", "9e-05"]):
        page.get_by_role("button", name="optim.lr").click()
        assert texts(page, "#runs td:nth-child(2)") == expected
    assert [text.split()[1] for text in texts(page, "h3")] == [runs[n].name for n in (2, 0, 1)]
    assert page.locator("[aria-label='loss against update'] polyline").count() == 3
    dots = page.locator("[aria-label='fd against seconds per sample'] circle")
    assert dots.count() == 9  # with each teacher, and each undistilled one
    page.get_by_label(f"dmd {runs[0].name}", exact=True).uncheck()
    assert dots.locator("visible=true").count() == 6 and page.locator("h3:visible").count() == 2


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
    assert page.locator("#samples img").count() == 100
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
    write_sound(tmp_path / "step_1" / "0_model.wav", sine(200, 10, 8000), 8000)
    (tmp_path / "step_1" / "0.txt").write_text("a tone")
    gallery = gallery_of(tmp_path / "step_1", 1, room=16_044)
    assert [each.label for each in gallery.rows[0].media] == ["model (first 1.0 s)"]
    assert gallery.nbytes == 16_044


def test_close_values_have_ticks_that_differ():
    ticks = charts.Axis.over(np.array([392.4061, 392.4064]), 0, 100).ticks
    assert len({text for _, text in ticks}) == len(ticks) > 2


def test_a_row_in_a_script_that_the_font_lacks_is_numbered():
    names = [row_name(caption, 3) for caption in ("a cat", "雪の中の猫", "long " * 20)]
    assert names[:2] == ["a cat", "#3"] and names[2].startswith("long long")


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
