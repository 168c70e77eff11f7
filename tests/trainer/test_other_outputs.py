"""Autoencoders, embeddings, and outputs that are no head."""

import keras
import numpy as np
import pytest

import fullpass
import trainer
from tests.support import answers
from transforms import JobError


@pytest.fixture(scope="module")
def headless(tmp_path_factory):
    out, values = tmp_path_factory.mktemp("headless"), np.random.default_rng(0).normal(5, 2, (60, 4))
    fullpass.prepare({"source": {"data": {"x": values}}, "features": {"x": {"type": "tensor", "scale": "none"}}}, out)
    return out, values[:3].astype(np.float32)


def test_a_job_without_heads_exports_what_its_model_gives(headless):
    out, rows = headless
    given = keras.Input([4])
    code = keras.layers.Dense(2, name="code")(given)
    copy = keras.layers.Dense(4, name="copy")(code)
    encoder, whole = keras.Model(given, code), keras.Model(given, copy)
    expected = {"code": encoder(rows), "copy": whole(rows)}
    for model, outputs in (
        (keras.Model(given, {"copy": copy, "code": code}), ["code", "copy"]),
        (whole, {"code": code, "copy": "copy"}),
        (keras.Sequential([keras.Input([4]), encoder, whole.layers[-1]]), {"code": encoder, "copy": whole}),
    ):
        found = answers(trainer.export(model, out, inputs="x", outputs=outputs), {"x": rows})
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, atol=1e-5)

    trainer.export(encoder, out, inputs="x", outputs="embedding")
    frame = fullpass.predict(out, {"x": rows})
    np.testing.assert_allclose(frame[["embedding_0", "embedding_1"]], expected["code"], atol=1e-5)
    assert list(fullpass.predict(out, split="test")) == ["embedding_0", "embedding_1"]
    assert fullpass.report(out)
    with pytest.raises(JobError, match=r"--embeddings: .* has none"):
        fullpass.predict(out, {"x": rows}, embeddings=True)
    with pytest.raises(JobError, match="no heads"):
        fullpass.evaluate(out)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (None, "has no heads"),
        ({"a": "cod"}, "Did you mean 'code'"),
        (["a", "b"], "'a' is no output"),
        ("a b", "signature"),
    ],
)
def test_outputs_that_cannot_be_found_are_refused(headless, outputs, message):
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(2, name="code")])
    with pytest.raises(JobError, match=message):
        trainer.export(model, headless[0], inputs="x", outputs=outputs)


def test_the_name_of_an_inner_model_is_not_taken_for_the_outer_one_s_output(headless):
    class Autoencoder(keras.Model):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = (
                keras.Sequential([keras.layers.Dense(2)], name="encoder"),
                keras.layers.Dense(4),
            )

        def call(self, values):
            return self.decoder(self.encoder(values))

    (model := Autoencoder())(rows := headless[1])
    with pytest.raises(JobError, match="For an inner model"):
        trainer.export(model, headless[0], inputs="x", outputs="encoder")
    export = trainer.export(model, headless[0], inputs="x", outputs={"code": model.encoder})
    np.testing.assert_allclose(answers(export, {"x": rows})["code"], model.encoder(rows), atol=1e-5)


def test_embeddings_are_the_last_shared_layers_and_the_learned_vectors(shop, shop_metrics):
    model, rows = trainer.load_model(shop.out), shop.frame[:5]
    frame = fullpass.predict(shop.out / "export/1", rows, embeddings=True)
    assert "embedding_0" not in fullpass.predict(shop.out / "export/1", rows)
    vectors, output = frame.filter(like="embedding_").to_numpy(), model.get_layer("up_output")
    stats = shop.manifest["heads"]["up"]
    np.testing.assert_allclose(np.ravel(output(vectors)) * stats["std"] + stats["mean"], frame.up, rtol=1e-5)

    colours = trainer.load_embeddings(shop.out, "colour")
    assert list(colours.index) == shop.rows("train").colour.replace("", None).value_counts().index.tolist()
    np.testing.assert_array_equal(colours, model.get_layer("colour_embedding").get_weights()[0][:3])
    with pytest.raises(JobError, match="'x' is no category"):
        trainer.load_embeddings(shop.out, "x")


@pytest.mark.large
def test_an_image_and_a_tensor_are_reconstructed_in_their_own_shape_and_units(tmp_path):
    rng = np.random.default_rng(0)
    sides = rng.integers(0, 2, (160, 2))
    photos = (sides.repeat(6, 1)[:, None, :, None] * np.ones((12, 1, 3)) * 200).astype(np.uint8)
    grids = 1000 * np.arange(1, 4)[:, None] + sides[:, None] * np.arange(1, 4)[:, None]
    job = {
        "source": {"data": {"photo": photos, "grid": grids + rng.normal(0, 0.01, grids.shape)}},
        "features": {"photo": {"type": "image", "augment": "flip"}, "grid": {"type": "tensor", "axis": 1}},
        "heads": {
            "photo": {"type": "regression", "reconstruct": True},
            "grid": {"type": "regression", "shape": [3, 2], "axis": 1, "reconstruct": True, "metrics": "mape"},
        },
        "train": {"epochs": 25},
    }
    metrics = fullpass.run(job, tmp_path)["test"]
    assert metrics["photo"]["r2"] > 0.8
    assert metrics["grid"]["mae"] < 0.5 * metrics["grid"]["baseline"]["mae"]
    heads = fullpass.inspect(tmp_path)["heads"]
    np.testing.assert_allclose(heads["grid"]["mean"], grids.mean(axis=(0, 2))[:, None], atol=0.2)
    frame = fullpass.predict(tmp_path, {"photo": photos[:4], "grid": grids[:4]})
    assert np.abs(np.stack(frame.photo).astype(int) - photos[:4]).mean() < 30
    assert abs(frame.grid_2_1 - grids[:4, 2, 1]).mean() < 1
