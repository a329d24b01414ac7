"""What each stored sample gives when it is used, as a few numbers."""

import torch

import stillhouse
from stillhouse.builders import get_audio_datasets
from stillhouse.data.cache import DiskCache
from stillhouse.data.prepared import PreparedImages
from stillhouse.data.prepared_videos import PreparedVideos
from stillhouse.data.speech.shards import Corpus, Tokens, read_config
from stillhouse.data.trajectories import Trajectories
from stillhouse.pipelines.code_files import CodeFile
from stillhouse.pipelines.long_files import decoded_file
from stillhouse.preparing.speech import codec_of

RUN = [
    *("dset=debug", "model.width=2", "model.heads=1", "model.depth=1", "optim.max_updates=2"),
    *("dataset.generate.num_samples=1", "generate.prompts=[0]", "logging.every=1", "optim.lr=0.3"),
]
EXPORTS = ("images", "lora", "student", "flow_map", "videos", "codec", "decoder", "music", "speech")


def _tensors(folder):
    name = folder.name
    if name in ("prepared_images", "prepared_videos"):
        data = (PreparedImages if name == "prepared_images" else PreparedVideos)(folder)
        texts = data.captions([0, 1])
        for split in data.index.held_out:  # from version 2 on, which also has several captions
            texts += type(data)(folder / split).captions([0]) + data.draw([0] * 9, range(9)).cond
        return data.read([0, 1]).x, torch.tensor(list("".join(texts).encode()))
    if name in ("bucketed_images", "bucketed_videos"):
        data = (PreparedImages if name == "bucketed_images" else PreparedVideos)(folder)
        return [torch.tensor(data.shapes), *(data.read([row]).x for row in range(len(data)))]
    if name == "prepared_first_frames":
        rows = PreparedVideos(folder).read([0])
        return rows.x, rows.cond["image_latents"]
    if name == "export_experts":
        return stillhouse.load(folder, device="cpu").generate("7", image=-torch.eye(16)[None])
    if name == "prepared_audio":
        cfg = {"datasource": {"train": str(folder)}, "sample_rate": 1000}
        return [next(iter(get_audio_datasets(cfg)["valid"]))]
    if name == "prepared_speech":
        shards, _ = read_config(folder)
        codec = stillhouse.load(codec_of(shards).card)
        utterances = Corpus(shards, Tokens(2, 4, None)).some(None)
        return [codec.decode(torch.tensor(each.codes)[None]) for each in utterances]
    if name == "caches":
        tokens = DiskCache(folder, "tokens", "a codec").get("a file", make=None)
        rows = Trajectories(folder / "trajectories", 1).read([0])
        return tokens, rows.x, rows.cond["text"]
    pipe = stillhouse.load(folder, device="cpu")
    if name == "codes":  # beside their codec
        return list(decoded_file(pipe, CodeFile.open(folder / "ramp.codes")))
    if hasattr(pipe, "decode"):
        return [pipe.decode(pipe.encode(torch.linspace(-1, 1, 40).view(1, 1, 40)))]
    return list(
        pipe.generate(["7"], **({"duration": 0.04} if hasattr(pipe, "sample_rate") else {}))
    )


def opened(folder):
    """Each tensor's size, and its product with a ramp."""
    flat = (x.flatten().double() for x in _tensors(folder))
    return [n for x in flat for n in (len(x), float(x @ torch.linspace(1, 2, len(x)).double()))]
