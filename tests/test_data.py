import gzip
import struct

import pytest
import torch
from support import card, train

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.builders.datasets import get_datasets
from stillhouse.config.compose import compose
from stillhouse.data.idx import DEBIAN_FOLDER
from stillhouse.data.images import class_labels

TINY = ["dset=fashion_mnist", "model.depth=1", "optim.max_updates=2", "dataset.batch_size=4"]


def idx(tensor):
    header = bytes([0, 0, 8, tensor.ndim]) + struct.pack(f">{tensor.ndim}I", *tensor.shape)
    return header + tensor.to(torch.uint8).numpy().tobytes()


@pytest.fixture
def folder(tmp_path):
    """The files as people have them: packed or not, whatever their suffix says."""
    path = tmp_path / "Моя мода (1)"
    path.mkdir()
    images, labels = torch.randint(256, (48, 14, 14)), torch.arange(48) % 10
    images[0, 0, :2] = torch.tensor([0, 255])
    (path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
    (path / "TRAIN-LABELS-IDX1-UBYTE.GZ").write_bytes(idx(labels))
    (path / "t10k-images.idx3-ubyte").write_bytes(idx(images[:20]))
    (path / "t10k-labels-idx1-ubyte").write_bytes(idx(labels[:20]))
    return path


def datasets(*argv):
    return get_datasets(compose(["dset=fashion_mnist", *argv]).cfg)


def test_a_folder_of_idx_files_is_read_and_split(folder):
    splits = datasets(f"datasource.train={folder}")
    assert [len(splits[name]) for name in ("train", "valid", "evaluate")] == [44, 4, 20]
    assert splits["train"][[0]][0][0, 0, 0, :2].tolist() == [-1, 1]
    assert splits["valid"].labels.tolist() == [4, 5, 6, 7]


def test_it_trains_and_its_classes_have_names(folder):
    run = train(*TINY, f"datasource.train={folder}", "generate.prompts=[Bag,Ankle boot]")
    assert card(run)["classes"][9] == "Ankle boot"
    assert stillhouse.load(run).generate(["ankle boot"]).shape == (1, 1, 14, 14)
    with pytest.raises(UserError, match="Did you mean 'Sneaker'"):
        stillhouse.load(run).generate(["sneakers"])


def test_a_teacher_must_fit_the_data(folder, teacher):
    with pytest.raises(UserError, match=r"does not fit the data.*\[1, 8, 8\].*\[1, 14, 14\]"):
        train("solver=dmd", *TINY, f"datasource.train={folder}", f"teacher={teacher}")


def test_changed_data_is_refused(folder, home):
    (home / "config/dset/mine.yaml").write_text(
        "# @package _global_\ndefaults: [fashion_mnist, _self_]\noptim: {max_updates: 2}\n"
    )
    args = ["dset=mine", "model.depth=1", f"datasource.train={folder}"]
    train(*args)
    (folder / "TRAIN-LABELS-IDX1-UBYTE.GZ").write_bytes(idx(torch.arange(48) % 9))
    for solver in ("flow", "dmd"):  # the run itself, and a child that would reuse it
        with pytest.raises(UserError, match="the data: its content differs"):
            train(f"solver={solver}", *args)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (None, "Found no t10k-labels"),
        (b"<html>Not found</html>", "not an IDX file"),
        (idx(torch.zeros(20))[:-3], "cut short"),
        (gzip.compress(idx(torch.zeros(20)))[:-9], "Cannot read"),
        (idx(torch.zeros(19)), "20 images"),
        (idx(torch.full((20,), 11)), "the label 11"),
    ],
    ids=["missing", "html", "short", "short gzip", "count", "label"],
)
def test_a_broken_file_is_named(folder, content, says):
    path = folder / "t10k-labels-idx1-ubyte"
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(UserError, match=says) as error:
        datasets(f"datasource.train={folder}")
    assert path.name in str(error.value)


@pytest.mark.skipif(not DEBIAN_FOLDER.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_debians_fashion_mnist():
    splits = datasets()
    assert (len(splits["train"]), splits["train"].shape) == (55_000, (1, 28, 28))
    assert splits["evaluate"].labels.bincount().tolist() == [1000] * 10


def test_an_exact_class_name_wins_over_a_loose_one():
    assert class_labels(["a", "A", " e\u0301 ", 7], ["A", "a", "É", "7"]).tolist() == [1, 0, 2, 3]
