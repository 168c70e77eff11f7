"""Like features share the graph's steps, and each distinct text goes through them once."""

import collections

import numpy as np
import pandas as pd
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from etl.write.by_text import Known
from tests.support import cut_small, prepare_frame


def table(rows=6000):
    rng = np.random.default_rng(0)
    spellings = np.array(["a", " a", "b", "8", "8.0", "TRUE", "true", "", "0\x1fa", "old"])
    frame = {name: spellings[rng.permutation(10)[rng.zipf(1.4, rows) % 10]] for name in ("c0", "c1", "renamed")}
    frame |= {"rare": np.char.add("v", rng.integers(0, 5000, rows).astype(str)), "y": rng.choice(list("pqr"), rows)}
    numbers = {f"n{n}": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(10**n, n + 1, rows)) for n in range(4)}
    return pd.DataFrame(frame | numbers)


FEATURES = dict.fromkeys(("c0", "c1", "rare"), "category") | {"n0": "number", "n1": "number"}
FEATURES |= {"renamed": {"type": "category", "replace": {"old": "a", "a": "b"}}}
FEATURES |= {name: {"type": "number", "scale": "minmax"} for name in ("n2", "n3")}


def cleaned(texts, replace):
    tidy = texts.str.strip().replace({"8.0": "8", "TRUE": "true"})
    return tidy.map(lambda text: replace.get(text, text))


def test_each_feature_gets_its_own_ids_and_scale_in_every_block(tmp_path, monkeypatch):
    cut_small(monkeypatch, 40_000)
    monkeypatch.setattr("etl.staging.files._MIN_PART_BYTES", 2**10)
    monkeypatch.setattr("etl.staging.shuffling._BLOCK_BYTES", 100_000)
    monkeypatch.setattr("etl.analyze.token_counts._STAGED_BYTES", 150_000)
    options = PipelineOptions([], direct_num_workers=2)
    run = prepare_frame(tmp_path, table(), FEATURES, options, heads={"y": "multiclass"})

    training = run.rows("train")
    for split in ("train", "test"):
        rows, stored = run.rows(split), run.records(split)
        for name in ("c0", "c1", "rare", "renamed"):
            replace = {"old": "a", "a": "b"} if name == "renamed" else {}
            counts = collections.Counter(filter(None, cleaned(training[name], replace)))
            vocabulary = [*sorted(counts, key=lambda text: (-counts[text], text)), ""]
            ids = {text: number for number, text in enumerate(vocabulary)}
            assert stored[name].tolist() == [ids.get(text, len(ids)) for text in cleaned(rows[name], replace)]
        for name, known in training[["n0", "n1", "n2", "n3"]].items():
            offset, spread = (known.mean(), known.std(ddof=0)) if name < "n2" else (known.min(), np.ptp(known.dropna()))
            np.testing.assert_allclose(stored[name], (rows[name].fillna(known.mean()) - offset) / spread, atol=1e-6)
        np.testing.assert_array_equal(stored["missing/features"], rows[["n0", "n1", "n2", "n3"]].isna())
        assert np.array(run.manifest["heads"]["y"]["classes"])[stored["label/y"]].tolist() == rows["y"].tolist()


def test_categories_share_one_table(tmp_path):
    frame = pd.DataFrame({f"c{number}": list("abcd") * 5 for number in range(12)})
    run = prepare_frame(tmp_path, frame, dict.fromkeys(frame, "category"))
    saved = (run.out / "data" / run.manifest["transform_graph"] / "transform_fn/saved_model.pb").read_bytes()
    nodes = SavedModel.FromString(saved).meta_graphs[0].graph_def.node
    assert sum(node.op == "HashTableV2" for node in nodes) == 1


def test_a_value_by_text_that_the_graph_does_not_give_stops_the_run(tmp_path, monkeypatch):
    positions = Known.positions
    monkeypatch.setattr(Known, "positions", lambda *given: ((found := positions(*given))[0][::-1], found[1]))
    with pytest.raises(RuntimeError, match="other values of 'rare' for distinct texts than for rows"):
        prepare_frame(tmp_path, table(500), {"rare": "category"})
    assert not (tmp_path / "out").exists()
