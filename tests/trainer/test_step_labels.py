"""A label for each word or step, with the default model, a pretrained encoder, and a model of one's own."""

import base64
import itertools
import json

import keras
import numpy as np
import pandas as pd
import pytest
import soundfile
import tensorflow as tf
import tokenizers

import fullpass
import trainer
import transforms
from fullpass.serving.model import Model
from tests.support import answers
from tests.transforms.test_tokenizers import wordpiece
from trainer.models.text_layers import PretrainedText
from transforms.heads.element_scores import Spans
from transforms.heads.scores import Answered

TAGS = {"ann": "B-person", "lee": "I-person", "oslo": "B-place", "in": "O", "the": "O", "<b>": "O"}


def sentences(count, seed=0):
    rng, phrases = np.random.default_rng(seed), [["ann", "lee"], ["ann"], ["oslo"], ["in"], ["the"], ["<b>"]]
    words = [[word for at in rng.integers(0, 6, rng.integers(1, 7)) for word in phrases[at]] for _ in range(count)]
    return pd.DataFrame({"words": words, "tags": [[TAGS[word] for word in row] for row in words]})


def spans(rows):
    """By a plain loop, as conlleval finds them."""
    found = []
    for row, tags in enumerate(rows):
        for step, (before, tag) in enumerate(itertools.pairwise(["O", *tags])):
            if tag.startswith("I-") and before[2:] == tag[2:]:
                found[-1] = (*found[-1][:3], step)
            elif tag != "O":
                found.append((row, tag[2:], step, step))
    return set(found)


def test_spans_are_scored_as_by_a_plain_loop():
    classes, rng = np.array(["B-a", "B-b", "I-a", "I-b", "O"]), np.random.default_rng(0)
    true = rng.integers(0, 5, (200, 9))
    guessed, lengths = (
        np.where(rng.random(true.shape) < 0.7, true, rng.integers(0, 5, true.shape)),
        rng.integers(0, 10, 200),
    )
    status = (np.arange(9) < lengths[:, None]).astype(int)
    (score := Spans(list(classes))).add(
        Answered(true, status, np.eye(5)[guessed], np.ones(true.shape), None, None), true
    )
    wanted, found = (spans(row[:n] for row, n in zip(classes[ids], lengths, strict=True)) for ids in (true, guessed))
    assert score.result()["span_f1"] == pytest.approx(2 * len(wanted & found) / (len(wanted) + len(found)))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Words, a tensor and a sound, each with labels. A step's label is the sign of the step after it."""
    folder, rng, frame = tmp_path_factory.mktemp("steps"), np.random.default_rng(0), sentences(300)
    frame["lengths"] = [[len(word) / 2 for word in row] for row in frame.words]
    frame["signal"] = [rng.choice([-1.0, 1.0], (rng.integers(2, 9), 2)).tolist() for _ in frame.index]
    frame["rises"] = [[bool(step[0] > 0) for step in row[1:]] + [None] for row in frame.signal]
    for start in range(4):
        soundfile.write(folder / f"{start}.wav", rng.normal(0, 0.2, 400) * (np.arange(400) > 80 * start + 30), 4000)
    frame["sound"] = [f"{row % 4}.wav" for row in frame.index]
    frame["loud"] = [[int(step >= 2 * (row % 4)) for step in range(10)] for row in frame.index]
    frame.to_json(folder / "rows.jsonl", orient="records", lines=True)
    sound = {"type": "audio", "rate": 4000, "mels": 8, "seconds": 0.12, "augment": ["time_mask", "frequency_mask"]}
    job = {
        "source": {"path": folder / "rows.jsonl"},
        "features": {"words": {"type": "text", "max_length": 4}, "signal": "tensor", "sound": sound},
        "heads": {
            "tags": {"type": "multiclass", "each": "words", "class_weight": "balanced"},
            "lengths": {"type": "regression", "each": "words", "quantiles": [0.1, 0.9]},
            "rises": {"type": "binary", "each": "signal"},
            "loud": {"type": "multiclass", "each": "sound", "encoding": "one_hot"},
        },
        "train": {"epochs": 12},
    }
    return folder, frame, fullpass.run(job, folder / "out")


def test_each_word_and_step_is_learnt_also_from_what_follows_it(mixed):
    folder, _, metrics = mixed
    assert metrics["test"]["tags"]["span_f1"] > 0.95
    assert metrics["test"]["rises"]["accuracy"] > 0.95
    assert metrics["test"]["loud"]["accuracy"] > 0.9
    assert metrics["test"]["lengths"]["r2"] > 0.8
    report = (folder / "out/report.html").read_text()
    assert "oslo <small>B-place</small></mark>" in report
    assert "<b>" not in report
    assert fullpass.evaluate(folder / "out", folder / "rows.jsonl")["metrics"]["tags"]["span_f1"] > 0.95
    assert fullpass.inspect(folder / "out")["labels"]["tags"]["shape"] == [None, None]
    assert not fullpass.drift(folder / "out", folder / "rows.jsonl")["drifted"]


def test_predict_serve_and_the_export_answer_each_word_given(mixed):
    folder, frame, _ = mixed
    rows = frame[["words", "signal", "sound"]][:3].assign(words=[["ann", "lee", "in"] * 200, [], "in  oslo"])
    rows.to_json(folder / "new.jsonl", orient="records", lines=True)
    expected = [["B-person", "I-person", "O"] * 200, [], ["O", "B-place"]]
    for name, load in (("p.jsonl", lambda path: pd.read_json(path, lines=True)), ("p.parquet", pd.read_parquet)):
        fullpass.predict(folder / "out", folder / "new.jsonl", output=folder / name)
        found = load(folder / name)
        assert list(map(list, found.tags)) == expected
    fullpass.predict(folder / "out", folder / "new.jsonl", output=folder / "p.csv")
    assert pd.read_csv(folder / "p.csv").tags.map(json.loads).tolist() == expected
    assert [np.shape(np.stack(found[name][2])) for name in ("tags_probabilities", "lengths_quantiles")] == [
        (2, 4),
        (2, 2),
    ]

    sounds = [(folder / name).read_bytes() for name in rows.sound]
    instances = rows.assign(sound=[{"b64": base64.b64encode(each).decode()} for each in sounds]).to_dict("records")
    (reply,) = Model(str(folder / "out")).answer([json.dumps({"instances": instances}).encode()])
    served = json.loads(reply.body)["predictions"]
    assert [each["tags"] for each in served] == expected
    np.testing.assert_allclose(served[2]["rises_probability"], found.rises_probability[2], atol=1e-5)

    bare = answers(
        folder / "out/export/1", {"words": ["in oslo", "ann"], "signal": [rows.signal[2]] * 2, "sound": sounds[2:] * 2}
    )
    assert bare["tags"].tolist() == [[b"O", b"B-place"], [b"B-person", b""]]
    np.testing.assert_allclose(bare["tags_probability"][0], found.tags_probability[2], atol=1e-5)

    scored = fullpass.predict(folder / "out", split="test")
    assert all(len(row.tags) == len(row.tags_label) == len(row.lengths_label) for row in scored.itertuples())


def test_a_sound_is_hidden_in_whole_steps_and_whole_bands(mixed):
    plain, hidden = (
        next(iter(trainer.load_dataset(mixed[0] / "out", shuffle=False, augment=on)))[0]["sound"]
        for on in (False, True)
    )
    is_hidden = np.asarray(hidden) == 0
    steps, bands = is_hidden.all(axis=2, keepdims=True), is_hidden.all(axis=1, keepdims=True)
    assert 0 < steps.mean() < 0.2 and 0 < bands.mean() < 0.3
    np.testing.assert_array_equal(hidden, np.where(steps | bands, 0, plain))


@pytest.mark.large
def test_a_tagger_of_ones_own_answers_a_row_alike_in_any_batch(mixed, tmp_path):
    out = mixed[0] / "out"
    layers = keras.layers
    model = keras.Sequential(
        [
            layers.Embedding(9, 4),
            layers.Bidirectional(layers.GRU(3, return_sequences=True), name="state"),
            layers.Dense(4, "softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(trainer.load_dataset(out, inputs="words", labels="tags"), shuffle=False, verbose=0)
    export = trainer.export(model, out, inputs="words", labels="tags", outputs="state")
    try:
        rows = mixed[1][:2].assign(words=[["in"], ["the"] * 40], sound=str(mixed[0] / "0.wav"))
        together, alone = (fullpass.predict(export, some) for some in (rows, rows[:1]))
        assert [len(each) for each in together.tags] == [len(each) for each in together.state] == [1, 40]
        np.testing.assert_allclose(np.stack(together.state[0]), np.stack(alone.state[0]), atol=1e-6)
    finally:
        (out / "export/2").rename(tmp_path / "gone")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """A tiny BERT that reads 12 ids at a time, with the files that Sentence Transformers saves."""
    import keras_hub

    folder, spec = tmp_path_factory.mktemp("encoders") / "tiny", wordpiece()
    keras.utils.set_random_seed(0)
    backbone = keras_hub.models.BertBackbone(len(spec["model"]["vocab"]), 1, 2, 16, 16, max_sequence_length=12)
    backbone.save_to_preset(str(folder))
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    (folder / "modules.json").write_text(json.dumps([{"type": "models.Pooling", "path": "pool"}]))
    (folder / "pool").mkdir()
    (folder / "pool/config.json").write_text(
        json.dumps({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True})
    )
    return folder, backbone


@pytest.mark.parametrize("pooling", ["mean", "first", "max"])
def test_a_long_text_is_read_in_parts_and_pooled_as_its_model_was(encoder, pooling):
    backbone, rng = encoder[1], np.random.default_rng(0)
    texts = [[2, *rng.integers(5, 99, count), 3] for count in (0, 3, 10, 11, 25)]
    ids = tf.ragged.constant(texts).to_tensor()
    starts = tf.ragged.constant([list(range(1, len(text) - 1, 2)) for text in texts], tf.int64).to_tensor()
    wholes, words = PretrainedText(backbone, 12, pooling)(ids, tf.cast(ids > 0, tf.float32), starts)
    for text, whole, own in zip(texts, wholes, words, strict=True):
        parts = [np.array([[2, *text[1:-1][start : start + 10], 3]]) for start in range(0, max(len(text) - 2, 1), 10)]
        given = ({"token_ids": each, "segment_ids": 0 * each, "padding_mask": each * 0 + 1} for each in parts)
        seen = [np.asarray(backbone(each)["sequence_output"][0]) for each in given]
        expected = {
            "mean": np.vstack(seen).mean(0),
            "max": np.vstack(seen).max(0),
            "first": np.mean([e[0] for e in seen], 0),
        }
        np.testing.assert_allclose(whole, expected[pooling], atol=1e-5)
        firsts = np.vstack([each[1:-1] for each in seen])[::2]
        np.testing.assert_allclose(own[: len(firsts)], firsts, atol=1e-5)


def test_no_piece_is_hidden_outside_training(encoder):
    ids = tf.constant([[2, *range(5, 13), 3]])
    plain, hiding = (PretrainedText(encoder[1], 12, "mean", share)(ids, tf.ones([1, 10])) for share in (0, 0.9))
    np.testing.assert_array_equal(plain, hiding)


@pytest.mark.large
def test_a_pretrained_encoder_gets_its_reference_ids_from_raw_text(encoder, tmp_path):
    frame = sentences(200)
    hard = ["Café naïve Ångström", "I ❤️ 👍🏽!", "我爱北京。", " 1.0", "a " * 30, ""]
    frame["note"] = [*hard, *[" ".join(row) for row in frame.words[len(hard) :]]]
    frame["has_place"], frame["id"] = ["oslo" in note for note in frame.note], frame.index
    text = {"type": "text", "encoder": str(encoder[0])}
    job = transforms.Job(
        source={"data": frame},
        features={"words": text, "note": text | {"max_length": 20}, "id": {"type": "number", "scale": "none"}},
        heads={"tags": {"type": "multiclass", "each": "words"}, "has_place": "binary"},
        split={"order_by": "id"},
        train={"epochs": 10, "batch_size": 16, "learning_rate": 0.02},
    )
    metrics = fullpass.run(job, tmp_path)
    assert metrics["test"]["tags"]["span_f1"] > 0.9

    reference = tokenizers.Tokenizer.from_file(str(encoder[0] / "tokenizer.json"))
    reference = reference.compile() if hasattr(reference, "compile") else reference

    def pieces(text):
        return list(reference.encode(text, add_special_tokens=False).ids)

    inputs = tf.nest.map_structure(np.asarray, next(iter(trainer.load_dataset(tmp_path, shuffle=False)))[0])
    for at, row in enumerate(frame.loc[inputs["id"]].itertuples()):
        assert inputs["note"][at][inputs["note_mask"][at] > 0].tolist() == [2, *pieces(row.note)[:18], 3]
        of_words = list(map(pieces, row.words))
        assert inputs["words"][at][inputs["words_mask"][at] > 0].tolist() == [2, *itertools.chain(*of_words), 3]
        assert inputs["words_starts"][at][: len(of_words)].tolist() == np.cumsum([1, *map(len, of_words)])[:-1].tolist()

    assert json.loads((tmp_path / "export/1/assets.extra/export.json").read_text())["needs"] == ["tensorflow_text"]
    new = pd.DataFrame({"words": [["in", "", "oslo"] * 9], "note": ["x"], "id": [1]})
    assert len(fullpass.predict(tmp_path, new).tags[0]) == 27
    model = trainer.load_model(tmp_path)
    tuned = model.get_layer("words_encoder")
    assert tuned.pooling == "mean"
    assert np.any(tuned.backbone.transformer_layers[0].weights[0] != encoder[1].transformer_layers[0].weights[0])
    np.testing.assert_array_equal(tuned.backbone.token_embedding.embeddings, encoder[1].token_embedding.embeddings)
    exec(fullpass.inspect(tmp_path)["python"].partition("trainer.export")[0].replace("epochs=5", "epochs=1"), {})
