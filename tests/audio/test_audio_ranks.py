"""The builders' loaders and metrics, in a user's own loop over two ranks."""

import json
import sys

import pytest

from stillhouse.builders import get_audio_datasets

CFG = {
    "datasource": {"kind": "tones"},
    "dataset": {"batch_size": 4, "num_samples": 10, "return_info": True},
    "execute_only": "valid",
}
LOOP = """
import json, sys
import torch.distributed as dist
from stillhouse import builders

rank, store, cfg = int(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
metric, names = builders.get_chroma_cosine_similarity({}), []
for wav, infos in builders.get_audio_datasets(cfg, "music")["valid"]:
    names += [info.meta.path for info in infos]
    metric.update(wav * (1 - rank), wav, 16000)
print(json.dumps([names, metric.compute()]))
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_ranks_share_out_each_batch_and_agree_on_a_score(start, tmp_path):
    command, env = [sys.executable, "-c", LOOP], {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [start(*command, n, tmp_path / "store", json.dumps(CFG), env=env) for n in (0, 1)]
    (first, score), (second, same) = (json.loads(r.succeed().splitlines()[-1]) for r in ranks)
    batches = get_audio_datasets(CFG, "music")["valid"]
    alone = [info.meta.path for _, infos in batches for info in infos]
    assert (first, second) == (alone[::2], alone[1::2])
    assert (
        score == same == pytest.approx(0.55, abs=0.06)
    )  # one rank's are right, the other's silent
