import subprocess
import sys

import pytest

from stillhouse.base.scores import higher_is_better


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("recall teacher/precision clip_score stoi codec/sisnr speaker_similarity", True),
        ("fd teacher/fd kid wer recall/wer recall_codec/cer ce_q12 kld_qp", False),
        ("motion flicker teacher/nearest kbps duration my_own_score", None),
    ],
)
def test_a_baselines_score_goes_the_way_of_its_last_part(names, expected):
    assert {higher_is_better(name) for name in names.split()} == {expected}


def test_the_directions_need_no_torch():
    code = "import sys, stillhouse.base.scores; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
