"""Tables whose columns are aligned by runs of spaces and tabs."""

import pyarrow as pa
import pyarrow.compute as pc


def single_spaced(records: pa.Array) -> pa.Array:
    """With one space between cells, and none around them. Spaces in quotes stay."""
    texts = pc.ascii_trim_whitespace(records.cast(pa.large_string()))
    space, line_end, nothing = (pa.scalar(text, pa.large_string()) for text in (" ", "\n", ""))
    if pc.any(pc.match_substring(texts, '"')).as_py():
        texts = pc.ascii_rtrim(pc.replace_substring_regex(texts, r'((?:"[^"]*")+|[^ \t]+)[ \t]*', r"\1 "), " ")
    else:
        texts = pc.binary_join(pc.ascii_split_whitespace(texts), space)
    return pc.binary_join_element_wise(texts, line_end, nothing).cast(pa.large_binary())
