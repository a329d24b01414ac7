import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import save_file
from torch.nn.utils.rnn import pad_sequence

from stillhouse.base.condition import Condition
from stillhouse.data.conditions import of_texts, read_condition, tensors_of
from stillhouse.models import empty_model


def prompt(length):
    return Condition.of_text(torch.randn(1, length, 3)).replace(pooled=torch.randn(1, 2))


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5))
def test_joining_pads_texts_and_masks_and_each_row_comes_back(lengths):
    rows = [prompt(length) for length in lengths]
    cond = Condition.cat(rows)
    assert len(cond) == len(lengths) and cond["text_mask"].sum(dim=1).tolist() == lengths
    assert cond["text"].equal(pad_sequence([row["text"][0] for row in rows], batch_first=True))
    for index, row in enumerate(rows):
        assert cond[index : index + 1]["pooled"].equal(row["pooled"])
    assert cond[[-1, 0]]["pooled"].equal(torch.cat([rows[-1]["pooled"], rows[0]["pooled"]]))


def test_rows_are_chosen_whole_whatever_their_lengths():
    cond, none = Condition.cat([prompt(2), prompt(1)]), prompt(4)
    mixed = cond.where(torch.tensor([False, True]), none.expand(2))
    assert mixed["text_mask"].sum(dim=1).tolist() == [4, 1]
    assert mixed["pooled"].equal(torch.cat([none["pooled"], cond["pooled"][1:]]))
    assert mixed["text"][0].equal(none["text"][0]) and not mixed["text"][1, 1:].any()


def test_a_number_as_an_index_is_explained():
    with pytest.raises(TypeError, match=r"cond\[\[1\]\]"):
        Condition(label=torch.arange(3))[1]


def test_an_empty_condition_has_a_batch_size():
    assert len(Condition.cat([Condition(2), Condition(5)[1:4]])) == 5
    with pytest.raises(ValueError, match="one batch size"):
        Condition(label=torch.zeros(2), pooled=torch.zeros(3, 1))
    with pytest.raises(KeyError, match="no 'label'"):
        Condition(2)["label"]


def test_a_mask_and_other_tensors_survive_a_file(tmp_path):
    masked = prompt(3).replace(text_mask=torch.tensor([[True, False, True]]))
    plain = of_texts([torch.tensor([[1.0], [0.0]])])
    tensors = tensors_of(masked, "text.1") | tensors_of(plain, "text.10")
    assert set(tensors) == {"text.1", "text.1/text_mask", "text.1/pooled", "text.10"}
    save_file(tensors, tmp_path / "shard")
    with safe_open(tmp_path / "shard", "pt") as file:
        for key, cond in (("text.1", masked), ("text.10", plain)):
            torch.testing.assert_close(read_condition(file, key).tensors, cond.tensors)


def test_the_mask_and_not_the_values_says_what_is_padding():
    sizes = {"channels": 1, "image_size": [2, 2], "patch": 2, "width": 4, "depth": 1, "heads": 1}
    model = empty_model("dit", sizes | {"text_width": 3}).to_empty(device="cpu")
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    x, sigma, text = torch.randn(1, 1, 2, 2), torch.rand(1), torch.randn(1, 3, 3)
    masked = Condition(text=text, text_mask=torch.tensor([[True, True, False]]))
    expected = model(x, sigma, Condition.of_text(text[:, :2]))
    torch.testing.assert_close(model(x, sigma, masked), expected)
