import base64
import collections
import hashlib
import http.server
import itertools
import json
import os
import random
import subprocess
import sys
import threading

import pytest
import sentencepiece
import tensorflow as tf
import tokenizers
from google.protobuf import empty_pb2, unknown_fields
from tensorflow.python.trackable.resource import ResourceTracker, resource_tracker_scope

from fullpass_common.errors import JobError
from transforms.tokenizers.files import model_file, model_json
from transforms.tokenizers.loading import load_tokenizer

WHERE = "features.text.encoder"
HARD = [
    "",
    " ",
    "Hello, world! It's 3.50€, and we'll see... I'M ##ing",
    "café cafe\u0301 Ångström Việt Vie\u0323\u0302t x²\u0301 ﬁ ½ ＜s＞",
    "👨\u200d👩\u200d👧 ❤\ufe0f 👍🏽 🇩🇪 ™",
    "我爱北京。 こんにちは、ｶﾞ 한국어 \u1112\u1161\u11ab",
    "مَرْحَبًا \u0600²\u0301 हिन्दी ทำ",
    "İstanbul ILIK ıi ΟΔΟΣ οδός Σ ẞ",
    "a\0b\x07c\x85d\xade\u200bf\ufeffg\ufffdh\ue000i\u08e2j\u07fdk",
    "  a   b \t\n\nc\r\n\xa0d\u3000e\u2028 ▁ ▁▁a▁ ",
    "[CLS]a[MASK] [mask] [UNK][SEP]\0[PAD] <s>a  <mask> b</s><unk> New York new  york",
    f"{'é' * 100} {'é' * 101} {'a' * 777} {'ab' * 200} {'.' * 37} 1000000",
]
_PARTS = [*sorted(set("".join(HARD))), *"   aaae..", *" ".join(HARD[:-1]).split()]
_RANDOM = random.Random(0)
TEXTS = HARD + ["".join(_RANDOM.choices(_PARTS, k=_RANDOM.randrange(12))) for _ in range(1000)]


def added(pieces, *texts, **flags):
    unset = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return [{"id": pieces.index(text), "content": text, "special": True, **unset, **flags} for text in texts]


def parts_of(texts):
    """Short parts of the texts, from which some are left out so that there are unknown ones."""
    words = " ".join(texts).split()
    parts = {word[start : start + size] for word in words for start in range(len(word)) for size in (1, 2, 3)}
    return [part for index, part in enumerate(sorted(parts)) if index % 7 or part.isascii()]


def wordpiece(lowercase=True, strip_accents=None, handle_chinese_chars=True):
    parts = parts_of([*HARD, *map(str.lower, HARD), "οδοσ"])
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = list(dict.fromkeys([*special, *parts, *(f"##{part}" for part in parts), "New York"]))
    settings = {"lowercase": lowercase, "strip_accents": strip_accents, "handle_chinese_chars": handle_chinese_chars}
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    return {
        "added_tokens": added(pieces, *special),
        "normalizer": {"type": "BertNormalizer", "clean_text": True, **settings},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": model | {"max_input_chars_per_word": 100, "vocab": dict(zip(pieces, itertools.count()))},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
    }


def with_added_phrase():
    spec = wordpiece()
    spec["added_tokens"] += added(list(spec["model"]["vocab"]), "New York", normalized=True, special=False)
    return spec


def byte_pairs():
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    letters = [chr(byte if byte in visible else 256 + hidden.index(byte)) for byte in range(256)]
    pieces, merges = ["<s>", "</s>", "<unk>", "<mask>", *letters], []
    text = [letters[byte] for byte in " ".join(HARD).encode()]
    for _ in range(200):
        counts = collections.Counter(itertools.pairwise(text))
        left, right = next(pair for pair, _ in counts.most_common() if "".join(pair) not in pieces)
        pieces.append(left + right)
        merges.append([left, right])
        text = f" {'  '.join(text)} ".replace(f" {left}  {right} ", f" {left}{right} ").split()
    level = {"add_prefix_space": False, "trim_offsets": True}
    return {
        "added_tokens": added(pieces, "<s>", "</s>", "<unk>") + added(pieces, "<mask>", lstrip=True),
        "pre_tokenizer": {"type": "ByteLevel", **level},
        "model": {"type": "BPE", "vocab": dict(zip(pieces, itertools.count())), "merges": merges},
        "post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 1], **level},
    }


def field(message, number):
    """SentencePiece's own message classes need a newer protobuf than may be installed."""
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return next(each.data for each in fields if each.field_number == number)


def unigram():
    normalizer = sentencepiece.SentencePieceNormalizer(rule_name="nmt_nfkc").serialized_model_proto()
    compiled = field(field(normalizer, 3), 2)  # normalizer_spec.precompiled_charsmap
    parts, rng = [part for part in parts_of(HARD) if "▁" not in part], random.Random(0)
    pieces = list(dict.fromkeys(["<s>", "</s>", "<unk>", "<mask>", "▁", *parts, *(f"▁{part}" for part in parts[::2])]))
    marking = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    single = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    single.append({"SpecialToken": {"id": "</s>", "type_id": 0}})
    ends = {text: {"id": text, "ids": [index], "tokens": [text]} for index, text in enumerate(pieces[:2])}
    pair = [*single, {"Sequence": {"id": "B", "type_id": 0}}]
    return {
        "added_tokens": added(pieces, "<s>", "</s>", "<unk>") + added(pieces, "<mask>", lstrip=True),
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(compiled).decode()},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, marking]},
        # Whole scores make many ties.
        "model": {"type": "Unigram", "unk_id": 2, "vocab": [[piece, -float(rng.randint(1, 4))] for piece in pieces]},
        "post_processor": {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": ends},
    }


def saved(folder, spec):
    (folder / "tokenizer.json").write_text(json.dumps({"version": "1.0", **spec}))
    return str(folder)


def expected(encoder, texts, tmp_path, are_words=False, framed=False):
    spec = model_json(encoder, "tokenizer.json", WHERE) | {"padding": None, "truncation": None}
    if are_words and spec["pre_tokenizer"]["type"] == "ByteLevel":
        spec["pre_tokenizer"]["add_prefix_space"] = True
    (path := tmp_path / "reference.json").write_text(json.dumps(spec))
    reference = tokenizers.Tokenizer.from_file(str(path))
    reference = reference.compile() if hasattr(reference, "compile") else reference  # a step that came with 1.0
    return [list(each.ids) for each in reference.encode_batch(texts, add_special_tokens=framed)]


def check_against_reference(encoder, tmp_path):
    tokenizer = load_tokenizer(encoder, WHERE)
    of_texts = tf.function(tokenizer.of_texts, input_signature=[tf.TensorSpec([None], tf.string)])
    assert of_texts(TEXTS).to_list() == expected(encoder, TEXTS, tmp_path)
    assert tokenizer.of_words(tf.constant(TEXTS)).to_list() == expected(encoder, TEXTS, tmp_path, are_words=True)
    assert [[tokenizer.start_id, tokenizer.end_id]] == expected(encoder, [""], tmp_path, framed=True)
    assert of_texts(tf.constant([], tf.string)).to_list() == []
    assert of_texts(["", ""]).to_list() == [[], []]
    assert of_texts([b"a\xffb \xc3"]).to_list() == expected(encoder, ["a\ufffdb \ufffd"], tmp_path)


@pytest.mark.parametrize(
    "make",
    [
        with_added_phrase,
        lambda: wordpiece(lowercase=False),
        lambda: wordpiece(strip_accents=False, handle_chinese_chars=False),
        byte_pairs,
        unigram,
    ],
    ids=["uncased", "cased", "accents kept", "byte pairs", "unigram"],
)
def test_the_ids_are_those_of_the_reference(make, tmp_path):
    check_against_reference(saved(tmp_path, make()), tmp_path)


@pytest.mark.parametrize("make", [wordpiece, byte_pairs, unigram])
def test_a_saved_model_gives_the_same_ids(make, tmp_path):
    tokenizer, module = load_tokenizer(encoder := saved(tmp_path, make()), WHERE), tf.Module()
    of_texts = tf.function(tokenizer.of_texts, input_signature=[tf.TensorSpec([None], tf.string)])
    # A SavedModel must hold the tables, which tf.Transform collects in this way.
    with resource_tracker_scope(tracker := ResourceTracker()):
        module.ids = of_texts.get_concrete_function()
    module.tables = tracker.resources
    tf.saved_model.save(module, str(tmp_path / "export"))
    loaded = tf.saved_model.load(str(tmp_path / "export"))
    assert loaded.ids(tf.constant(HARD)).to_list() == expected(encoder, HARD, tmp_path)


def test_a_vocabulary_file_stands_in_for_the_whole_tokenizer(tmp_path):
    spec, older = wordpiece(lowercase=False), tmp_path / "older"
    older.mkdir()
    (older / "vocab.txt").write_text("\n".join(spec["model"]["vocab"]) + "\n", encoding="utf-8")
    (older / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(JobError, match='tokenizer_class "BertJapaneseTokenizer"'):
        load_tokenizer(str(older), WHERE)
    (older / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    tokenizer = load_tokenizer(str(older), WHERE)
    assert (tokenizer.pieces, tokenizer.unknown_id) == (list(spec["model"]["vocab"]), 1)
    assert tokenizer.of_texts(tf.constant(HARD)).to_list() == expected(saved(tmp_path, spec), HARD, tmp_path)


@pytest.mark.parametrize(
    ("make", "part", "change", "cause"),
    [
        (wordpiece, "normalizer", {"type": "NFKC"}, 'its normalizer has the type "NFKC"'),
        (wordpiece, "pre_tokenizer", {"type": "Whitespace"}, 'its pre_tokenizer has the type "Whitespace"'),
        (wordpiece, "model", {"type": "WordLevel"}, 'its model has the type "WordLevel"'),
        (wordpiece, "post_processor", {"type": "ByteLevel"}, 'its post_processor has the type "ByteLevel"'),
        (byte_pairs, "model", {"dropout": 0.1}, "its model has the dropout 0.1"),
        (byte_pairs, "model", {"merges": ["aa aa", "a a"]}, "its merges use a piece before they make it"),
        (unigram, "model", {"byte_fallback": True}, "its model has the byte_fallback true"),
    ],
)
def test_what_is_not_reproduced_is_refused(make, part, change, cause, tmp_path):
    spec = make()
    spec[part] |= change
    with pytest.raises(JobError, match=f"^{WHERE}: .*cannot run: {cause}. Choose a model"):
        load_tokenizer(saved(tmp_path, spec), WHERE)


def test_what_is_missing_is_named_with_the_cure(tmp_path, monkeypatch):
    with pytest.raises(JobError, match=r"is not a folder\. Give hf://"):
        load_tokenizer(str(tmp_path / "absent"), WHERE)
    with pytest.raises(JobError, match=r"has no tokenizer\.json\. Save one"):
        load_tokenizer(str(tmp_path), WHERE)
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(JobError, match=r"its tokenizer\.json cannot be read"):
        load_tokenizer(str(tmp_path), WHERE)
    monkeypatch.setitem(sys.modules, "tensorflow_text", None)
    with pytest.raises(JobError, match=r"tensorflow-text.*pip install 'fullpass\[pretrained\]'"):
        load_tokenizer(saved(tmp_path, wordpiece()), WHERE)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(JobError, match=r"huggingface-hub.*pip install 'fullpass\[pretrained\]'"):
        model_file("hf://some/model", "config.json", WHERE)


def test_a_hub_model_loads_without_tensorflow_and_a_missing_file_is_no_missing_model(tmp_path):
    files = {"tokenizer.json": json.dumps(wordpiece()).encode(), "config.json": b"{}"}

    class Mirror(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rpartition("/")[2]
            if name not in files or not self.path.startswith("/some/model/"):
                self.send_error(404)
                return
            digest = hashlib.sha1(files[name]).hexdigest()
            self.send_response(200)
            for header in {"X-Repo-Commit": "0" * 40, "ETag": digest, "Content-Length": len(files[name])}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(files[name] if self.command == "GET" else b"")

        do_HEAD = do_GET

    program = """
import sys
from transforms.tokenizers import files
from transforms.tokenizers.loading import load_tokenizer
print(load_tokenizer("hf://some/model", "key").start_id, files.model_file("hf://some/model", "modules.json", "key"))
assert "tensorflow" not in sys.modules
load_tokenizer("hf://other/model", "key")
"""
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "cache")}
        done = subprocess.run(
            [sys.executable, "-c", program], env=os.environ | settings, capture_output=True, text=True
        )
        hub.shutdown()
    assert done.stdout == "2 None\n", done.stderr
    assert "FullpassError: key: 'hf://other/model' cannot be downloaded" in done.stderr
