import sys

import numpy as np
import pytest

from longgame.core.archive import Archive, read_archive, write_archive
from longgame.core.errors import InputError
from longgame.state.text import TextEncoder

TITLES = [
    "Red wool scarf",
    "Blue wool scarf",
    "Red wool hat",
    "Steel frying pan",
    "Steel sauce pan",
    "Iron frying pan",
    None,
]


def test_a_new_text_lies_nearest_to_those_that_share_its_words(tmp_path):
    encoder = TextEncoder.of(TITLES)
    write_archive(tmp_path / "saved", Archive("test", 1, *encoder.to_saved("text")))
    saved = read_archive(tmp_path / "saved", "test", 1)
    loaded = TextEncoder.from_saved(saved.meta, saved.arrays, "text")
    likeness = loaded.encode(["a small PAN, of steel"]) @ encoder.encode(TITLES).T
    assert likeness.argmax() == 4 and (likeness[0, :3] < 0).all()
    assert not encoder.encode([None, "", " ", "unheard of"]).any()


def test_it_is_the_pca_of_tf_idf():
    texts = TITLES[:-1]
    words = ["red", "wool", "scarf", "steel", "frying", "pan"]
    marks = np.array([[word in text.lower() for word in words] for text in texts])
    plain = marks * np.log(len(texts) / marks.sum(0))
    plain /= np.linalg.norm(plain, axis=1, keepdims=True)
    plain -= plain.mean(0)
    vectors = TextEncoder.of(texts).encode(texts)
    expected = plain @ plain.T / (plain**2).sum(1).mean()
    np.testing.assert_allclose(vectors @ vectors.T, expected, atol=1e-4)


def test_text_without_spaces_is_read_by_character():
    titles = ["红色围巾", "蓝色围巾", "不锈钢锅", "铸铁炒锅"]
    encoder = TextEncoder.of(titles)
    assert (encoder.encode(["羊毛围巾"]) @ encoder.encode(titles).T).argmax() < 2


@pytest.mark.parametrize("texts", [[], [None], ["one"], ["a", "b"], ["same", "same"], ["!", "?"]])
def test_texts_with_nothing_to_tell_give_no_columns(texts):
    assert TextEncoder.of(texts).encode(["same", None]).shape == (2, 0)


def test_a_pretrained_model_in_a_folder_is_pooled_over_real_tokens(tmp_path):
    """The model is a table in which two pairs of words mean the same."""
    onnx, tokenizers = pytest.importorskip("onnx"), pytest.importorskip("tokenizers")
    vocabulary = {"[PAD]": 0, "sofa": 1, "couch": 2, "pan": 3, "skillet": 4}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[PAD]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        table (int64[N, L] input_ids) => (float[N, L, 2] vectors)
        <float[5, 2] rows = {9, -9, 1, 0, 1, 0, 0, 1, 0, 1}>
        { vectors = Gather(rows, input_ids) }
    """)
    onnx.save(model, tmp_path / "model.onnx")
    encoder = TextEncoder.of(["sofa", "pan"], str(tmp_path))
    expected = encoder.encode(["pan", "sofa"])
    np.testing.assert_allclose(encoder.encode(["skillet pan pan", "couch"]), expected, atol=1e-5)
    assert expected[0] @ expected[1] == pytest.approx(-1, abs=1e-4)


def test_a_missing_model_or_extra_is_named(tmp_path, monkeypatch):
    pytest.importorskip("tokenizers")
    with pytest.raises(InputError, match=r"no model\.onnx"):
        TextEncoder.of(TITLES, str(tmp_path))
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(InputError, match=r"longgame\[text\]"):
        TextEncoder.of(TITLES, str(tmp_path))
