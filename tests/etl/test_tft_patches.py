"""Fails when tf.Transform changes what `etl/analyze/tft_patches.py` replaces, or no longer needs it."""

import inspect

import tensorflow as tf

from etl.analyze.tft_patches import tft_context
from etl.tft_import import tft_beam, tft_common, tft_impl


def parameters(function):
    return list(inspect.signature(function).parameters)


def test_the_replaced_names_take_what_they_took():
    assert parameters(tft_impl._create_v2_saved_model)[:2] == ["tensor_replacement_map", "base_temp_dir"]
    assert parameters(tft_impl._infer_metadata_from_saved_model) == ["saved_model_dir", "use_tf_compat_v1"]
    assert parameters(tft_impl._RunMetaGraphDoFn.process) == ["self", "batch", "saved_model_dir"]
    assert parameters(tft_impl._RunMetaGraphDoFn._make_feed_dict) == ["self", "batch"]
    assert parameters(tft_impl._RunMetaGraphDoFn._make_graph_state) == ["self", "saved_model_dir"]
    assert "base_temp_dir" in parameters(tft_common.ConstructBeamPipelineVisitor.ExtraArgs)


def test_the_reasons_still_hold():
    assert "s3" not in tf.io.gfile.get_registered_schemes()
    assert parameters(tft_beam.AnalyzeDataset.__init__) == ["self", "preprocessing_fn", "pipeline"]


def test_nothing_stays_replaced():
    before = dict(vars(tft_impl))
    with tft_context("s3://bucket/folder"):
        assert tft_impl._create_v2_saved_model is not before["_create_v2_saved_model"]
    assert vars(tft_impl) == before
