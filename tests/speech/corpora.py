"""Shards as OmniVoice writes them, and tiny backbones."""

import io
import json
import tarfile

import numpy as np
import tokenizers
import transformers


def write_corpus(folder, sizes, frames=lambda n: 5 + n % 17, codebooks=3, **label):
    """Returns its data.lst. An example's first cells hold its number, in base 16."""
    folder.mkdir(parents=True)
    lines, n = [], 0
    for shard, size in enumerate(sizes):
        tar, labels, rows = folder / f"shard {shard}.tar", folder / f"shard {shard}.jsonl", []
        with tarfile.open(tar, "w") as archive:
            for n in range(sum(sizes[:shard]), sum(sizes[: shard + 1])):
                codes = np.random.default_rng(n).integers(16, size=(codebooks, frames(n)))
                codes[0, :3] = n // 256 % 16, n // 16 % 16, n % 16
                np.save(data := io.BytesIO(), codes.astype(np.int16))
                (member := tarfile.TarInfo(f"a.b {n}.npy")).size = data.tell()
                archive.addfile(member, io.BytesIO(data.getvalue()))
                rows.insert(0, json.dumps({"id": f"a.b {n}", "text": f"no {n}", **label}) + "\n")
        labels.write_text("".join(rows))
        lines.append(f"{tar} {labels} {size} {size / 2}\n")
    (folder / "data.lst").write_text("".join(lines))
    return folder / "data.lst"


def number_of(document):
    return int(document.codes[0, :3] @ [256, 16, 1])


def write_backbone(folder, kind="llama", spare_rows=0):
    """Its tokenizer has no pad token."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    no_ids = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"])
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=256 + spare_rows, initializer_range=0.2, **sizes, **no_ids
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(folder)
    return model.eval()
