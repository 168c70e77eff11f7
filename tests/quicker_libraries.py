"""Spares Beam and TensorFlow some work that they repeat, and that counts only where the data is tiny."""

import functools
import weakref

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import userstate
from tensorflow.python.util import tf_stack


def remembering(function, key, answers):
    def remembered(first, *rest):
        known = answers.setdefault(key(first), {})
        return known[rest] if rest in known else known.setdefault(rest, function(first, *rest))

    return functools.wraps(function)(remembered)


# For each step, Beam parses its flags and inspects its methods anew.
PipelineOptions.view_as = remembering(PipelineOptions.view_as, lambda options: options, weakref.WeakKeyDictionary())
userstate.get_dofn_specs = remembering(userstate.get_dofn_specs, type, {})
# For each operation, TensorFlow records Python's stack, which is deep under pytest.
tf_stack.extract_stack = functools.cache(tf_stack.extract_stack)
