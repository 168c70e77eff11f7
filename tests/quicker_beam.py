"""For each step, Beam parses its flags and inspects its methods anew. That is a quarter of a tiny pipeline's time."""

import functools
import weakref

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import userstate


def remembering(function, key, answers):
    def remembered(first, *rest):
        known = answers.setdefault(key(first), {})
        return known[rest] if rest in known else known.setdefault(rest, function(first, *rest))

    return functools.wraps(function)(remembered)


PipelineOptions.view_as = remembering(PipelineOptions.view_as, lambda options: options, weakref.WeakKeyDictionary())
userstate.get_dofn_specs = remembering(userstate.get_dofn_specs, type, {})
