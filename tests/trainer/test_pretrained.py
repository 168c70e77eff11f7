import http.server
import json
import os
import shutil
import subprocess
import sys
import threading

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import etl
import trainer
import transforms
from tests.support import prepare_frame
from trainer.models.pretrained import pretrained_encoder
from transforms import JobError
from transforms.artifacts.prepared import Prepared

SCALE, OFFSET = [0.01, 0.02, 0.03], [-1.0, -2.0, -3.0]


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    """A tiny ResNet, saved as keras-hub saves any."""
    import keras_hub

    keras.utils.set_random_seed(0)
    backbone = keras_hub.models.ResNetBackbone([64], [3], [64, 8], [1, 1], [1, 2], "basic_block")
    backbone.save_to_preset(str(folder := tmp_path_factory.mktemp("presets") / "tiny"))
    keras_hub.layers.ResNetImageConverter(scale=SCALE, offset=OFFSET).save_to_preset(str(folder))
    return folder, backbone


@pytest.fixture(scope="module")
def photos(tmp_path_factory, preset):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    is_light = rng.random(200) < 0.5
    for index, light in enumerate(is_light):
        Image.fromarray(rng.integers(0, 128, (16, 16, 3), np.uint8) + np.uint8(127 * light)).save(
            folder / f"{index}.png"
        )
    frame = pd.DataFrame({"photo": [f"{index}.png" for index in range(200)], "light": is_light})
    features = {"photo": {"type": "image", "encoder": str(shutil.copytree(preset[0], folder / "tiny"))}}
    run = prepare_frame(folder, frame, features, heads={"light": "binary"}, train={"epochs": 2})
    run.metrics = trainer.train(run.out)
    shutil.rmtree(folder / "tiny")
    return run


def image(**options):
    return transforms.Job(source={"path": "a.csv"}, features={"photo": {"type": "image", **options}}).features["photo"]


@pytest.mark.parametrize(("scale", "channels"), [("standard", 3), ([-1, 1], 4), ("none", 1)])
def test_the_encoder_gets_its_own_normalization_whatever_the_feature_has(preset, scale, channels):
    feature = image(encoder=str(preset[0]), scale=scale)
    stats = {"shape": [16, 16, channels], "mean": [90.0, 100.0, 110.0, 5.0][:channels], "std": [40.0, 50.0, 60.0]}
    levels = np.random.default_rng(0).integers(0, 256, (37, 16, 16, channels)).astype(np.float32)
    expected = np.mean(preset[1](levels[..., :3] * SCALE + OFFSET), axis=(1, 2))
    np.testing.assert_allclose(
        pretrained_encoder(feature, stats)(feature.normalized(levels, stats)), expected, atol=1e-4
    )


def test_a_transformers_model_is_normalized_as_its_preprocessor_says(preset, tmp_path):
    folder = shutil.copytree(preset[0], tmp_path / "copy")
    (folder / "image_converter.json").unlink()
    feature, stats = image(encoder=str(folder), scale="none"), {"shape": [16, 16, 3], "mean": [0.0] * 3}
    with pytest.raises(JobError, match="does not say how its images are normalized"):
        pretrained_encoder(feature, stats)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3}))
    levels = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3)).astype(np.float32)
    expected = np.mean(preset[1]((levels / 255 - 0.5) / 0.25), axis=(1, 2))
    np.testing.assert_allclose(pretrained_encoder(feature, stats)(levels), expected, atol=1e-4)


def test_only_the_last_layers_are_tuned_and_the_model_loads_without_its_preset(photos, preset):
    assert photos.metrics["test"]["light"]["auc"] == 1
    (tuned,) = (each for each in trainer.load_model(photos.out)._flatten_layers() if type(each) is type(preset[1]))
    changed = [
        new.path for new, old in zip(tuned.weights, preset[1].weights, strict=True) if not np.array_equal(new, old)
    ]
    assert any("stack1" in path for path in changed)
    assert not any(part in path for path in changed for part in ("conv1_conv", "stack0", "moving"))


def test_the_export_needs_only_tensorflow(photos):
    program = """
import sys, tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
fields = {"id": tf.zeros(1, tf.float64), "photo": tf.io.read_file(sys.argv[2])[None]}
print(model.signatures["serving_default"](**fields)["light"].numpy()[0].decode())
assert not {"keras_hub", "tensorflow_text", "trainer"} & sys.modules.keys()
"""
    command = [sys.executable, "-c", program, photos.out / "export/1", photos.out.parent / "0.png"]
    assert subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip() == str(
        photos.frame["light"][0]
    )


def test_an_encoder_that_is_not_there_is_named_with_the_cure(photos, tmp_path, monkeypatch):
    def train(encoder):
        trainer.train(
            photos.out, Prepared(photos.out).job_with([f"features.photo.encoder={encoder}"]), job_dir=tmp_path
        )

    with pytest.raises(JobError, match=r"features\.photo\.encoder: 'resnet_19' is neither a folder nor.*hf://"):
        train("resnet_19")
    with pytest.raises(JobError, match=r"cannot be loaded.*must hold a keras-hub preset"):
        train(tmp_path)
    monkeypatch.setattr("keras_hub.src.utils.preset_utils.huggingface_hub", None)
    with pytest.raises(JobError, match=r"huggingface_hub.*pip install 'fullpass\[pretrained\]'"):
        train("hf://timm/resnet18.a1_in1k")
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(JobError, match=r"pip install 'fullpass\[pretrained\]'"):
        train("hf://timm/resnet18.a1_in1k")
    with pytest.raises(JobError, match=r"features\.photo\.encoder: this is part of the default model"):
        transforms.Job(source={"path": "a.csv"}, features={"photo": image(encoder="x")}, model={"build": print})


def test_a_failed_download_stops_a_run_before_any_data_is_read(photos, tmp_path):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

        do_GET = do_HEAD

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "cache")}
        job = photos.out / "data" / photos.manifest["job"]
        command = [f"{os.path.dirname(sys.executable)}/fullpass", "run", job, "--out", tmp_path / "out"]
        command += ["--set", "features.photo.encoder=hf://some/model"]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        hub.shutdown()
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
    assert "'hf://some/model' cannot be downloaded" in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.large
def test_a_u_net_takes_what_an_encoder_sees_at_each_scale(preset, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 24, 32, 3), np.uint8)
    job = transforms.Job(
        source={"data": {"photo": pixels, "red": pixels[..., 0]}},
        features={"photo": {"type": "image", "encoder": str(preset[0])}},
        heads={"red": {"type": "multiclass", "each": "photo", "bins": [100, 200]}},
        train={"epochs": 1},
    )
    etl.prepare(job, tmp_path)
    trainer.train(tmp_path)
    model = trainer.load_model(tmp_path)
    inputs, labels, _ = next(iter(trainer.load_dataset(tmp_path, shuffle=False)))
    np.testing.assert_array_equal(
        np.bincount(np.ravel(labels["red"])), Prepared(tmp_path).manifest["heads"]["red"]["counts"]
    )
    levels = np.round(
        inputs["photo"] * Prepared(tmp_path).manifest["features"]["photo"]["std"]
        + Prepared(tmp_path).manifest["features"]["photo"]["mean"]
    )
    np.testing.assert_array_equal(labels["red"], np.digitize(levels[..., 0], [100, 200]))
    assert model(inputs)["red"].shape == (*labels["red"].shape, 3)
    stages = keras.Model(preset[1].input, list(preset[1].pyramid_outputs.values()))(levels * SCALE + OFFSET)
    for seen, expected in zip(model.get_layer("photo_encoder")(inputs["photo"]), stages, strict=True):
        np.testing.assert_allclose(seen, expected, atol=0.1 * np.abs(expected).max())
