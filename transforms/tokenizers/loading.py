"""Makes a tokenizer from the files of a pretrained model."""

import functools
from collections.abc import Callable
from typing import Any

from fullpass_common.errors import JobError
from transforms.tokenizers.byte_pairs import BytePairs
from transforms.tokenizers.files import model_json, place, require_package
from transforms.tokenizers.parts import Model, UnsupportedError, expect
from transforms.tokenizers.tokenizer import Tokenizer
from transforms.tokenizers.unigram import Unigram
from transforms.tokenizers.vocabulary_file import converted
from transforms.tokenizers.wordpiece import WordPiece

_MODELS: dict[str, Callable[[dict[str, Any]], Model]] = {"WordPiece": WordPiece, "BPE": BytePairs, "Unigram": Unigram}
_TELLING_KEYS = {"max_input_chars_per_word": "WordPiece", "merges": "BPE", "unk_id": "Unigram"}
"""Older files do not name the type of their model."""


@functools.cache
def load_tokenizer(encoder: str, where: str) -> Tokenizer:
    """That of `hf://OWNER/MODEL` or of a folder. `where` is the job key with which errors begin."""
    try:
        spec = model_json(encoder, "tokenizer.json", where) or converted(encoder, where)
        if spec is None:
            cure = "Save one into a copy of the model, with `AutoTokenizer.save_pretrained`, and give that folder"
            raise JobError(f"{place(encoder, where)} has no tokenizer.json. {cure}.")
        model = spec["model"]
        kind = model.get("type") or next((name for key, name in _TELLING_KEYS.items() if key in model), None)
        expect("model", {"type": kind}, type=tuple(_MODELS))
        made = _MODELS[str(kind)](spec)
        for module in made.needs:
            require_package(module, where)
        return Tokenizer(spec, made)
    except UnsupportedError as error:
        cure = "Choose a model with the tokenizer of BERT, RoBERTa or XLM-RoBERTa"
        raise JobError(f"{place(encoder, where)} has a tokenizer that fullpass cannot run: {error}. {cure}.") from None
    except JobError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"the files of its tokenizer are not as Transformers writes them ({error!r})"
        raise JobError(f"{place(encoder, where)}: {cause}. Download it again.") from error
