"""What the name of a folder, a table or an archive says: a split, or that it holds texts."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

_WORDS = {  # a name with several of these, such as `train_val`, counts as the first
    "train": {"train", "training", "trainset", "trainval", "restval"},
    "test": {"test", "testing", "testset", "evaluation", "evaluate", "holdout", "heldout"},
    "valid": {"val", "valid", "validation", "validate", "valset", "dev", "devset", "eval"},
}
_SPLIT_WORDS = {word for words in _WORDS.values() for word in words}
_FILLERS = {
    *("set", "data", "dataset", "split", "clean", "other", "a", "b", "image", "images", "img"),
    *("imgs", "video", "videos", "clips", "audio", "wav", "wavs", "files", "shards"),
}
_OF_TEXTS = re.compile(
    r"(anno(tation)?|meta(data)?|cap(tion)?|lab(el)?|transcript(ion)?|(file)?list|te?xt|prompt"
    r"|manifest|description|table|split|[ct]sv|jsonl?|etc|doc|info|script)s?"
)
_ABOUT_THE_SET = re.compile(
    r"read_?me|licen[cs]e|copying|notice|credits|attribution|changelog|citation|checksum|md5|sha\d"
    r"|(speakers|durations|utt2\w+|state|dataset_info|dataset_dict)\.",
    re.IGNORECASE,
)

Folder = tuple[str, ...]


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+", name)}


def is_about_the_set(name: str) -> bool:
    """Whether a file, such as a README or a list of checksums, is known to hold no captions."""
    return bool(_ABOUT_THE_SET.match(name))


def is_split(cell: object) -> bool:
    return str(cell).strip().lower() in _SPLIT_WORDS


def speaks_of_texts(name: str) -> bool:
    """Whether a name has a word such as `captions`."""
    return any(map(_OF_TEXTS.fullmatch, _words(name)))


def speaks_of_captions(name: str) -> bool:
    """Whether a name has a word for the texts themselves, unlike `metadata` or `list`."""
    return any(
        re.match("cap|prompt|te?xts?$|trans|descr|label", word) for word in _words(Path(name).stem)
    )


def is_text_folder(name: str) -> bool:
    """Whether a folder, such as `annotations`, holds texts for media that are beside it."""
    own = _words(name) - _FILLERS - _SPLIT_WORDS - {"v"}
    return bool(own) and all(map(_OF_TEXTS.fullmatch, own))


def is_inner_folder(name: str) -> bool:
    """Whether a folder, such as `images` or `train`, is by its name a part of some data set."""
    return _words(name) <= _FILLERS | _SPLIT_WORDS


def split_in(name: str) -> str | None:
    """The split that a word of a table's name, an archive's name or a cell stands for."""
    words = _words(re.sub(r"(?i)(train|test|val)(list|images)", r"\1_\2", name))
    return next((split for split, known in _WORDS.items() if words & known), None)


def strictest(*splits: str | None) -> str | None:
    """The split of a file that is in several. One that is held out anywhere is held out."""
    return next((split for split in ("test", "valid", "train") if split in splits), None)


def split_folders(folders: Iterable[Folder], classes: bool) -> dict[Folder, str]:
    """Find the folders that are splits, such as `train`, `val2017`, `dev-clean` or `seg_test`.

    `test_tube` is none, nor is `train` beside only `bus`, nor `dev` beside only `ann`. With
    `classes`, nor is `valid` beside only `invalid`.
    """
    children = defaultdict(set)
    for folder in set(folders):
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    found: dict[Folder, str] = {}
    for parent, names in sorted(children.items()):
        named = {name: split for name in names if (split := split_in(name))}
        rest = {name: _words(name) - _FILLERS - _SPLIT_WORDS for name in named}
        shared = defaultdict(set)  # the splits whose names have the same other words
        for name, split in named.items():
            shared[frozenset(rest[name])].add(split)
        named = {
            n: s for n, s in named.items() if not rest[n] or len(shared[frozenset(rest[n])]) > 1
        }
        splits = set(named.values())
        plain = (
            splits != {"train"}
            and not classes
            and not set(map(str.lower, named)) <= {"dev", "eval"}
        )
        if len(splits) > 1 or plain or (len(named) == len(names) and not split_of(parent, found)):
            found |= {(*parent, name): split for name, split in named.items()}
    return found


def split_of(folder: Folder, splits: dict[Folder, str]) -> str | None:
    return strictest(*(splits.get(folder[: depth + 1]) for depth in range(len(folder))))


def without_splits(folder: Folder, splits: dict[Folder, str]) -> Folder:
    return tuple(name for depth, name in enumerate(folder) if folder[: depth + 1] not in splits)
