"""Text to tokens and back, by the `tokenizers` library."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from hindsight_jax.data import entries, paths
from hindsight_jax.errors import UserError

PADDING = -1
BYTES = 256


class Tokenizer:
    """The token after the vocabulary's last, `end`, both starts and ends a text."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        """`stored` is the content of a tokenizer.json."""
        self._inner = tokenizers.Tokenizer.from_str(json.dumps(stored))
        self._inner.encode_special_tokens = True  # A user's "[SEP]" is text.
        self.end = max(self._inner.get_vocab().values()) + 1
        unknown = stored["model"].get("unk_token")
        self.unknown = (
            self._inner.token_to_id(unknown) if unknown else stored["model"].get("unk_id")
        )

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self._inner.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def decode(self, tokens: Iterable[int]) -> str:
        known = [token for token in tokens if PADDING < token < self.end]
        return entries.tidy(self._inner.decode(known, skip_special_tokens=False))


def train_tokenizer(texts: Iterable[str], most_tokens: int) -> dict[str, Any]:
    """Pairs of bytes, so that no script is unknown. The same texts give the same tokenizer."""
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=most_tokens,
        min_frequency=2,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return json.loads(tokenizer.to_str())


def load_tokenizer(name: str) -> dict[str, Any]:
    """From a tokenizer.json, a folder that has one, or a model's name on the Hugging Face Hub."""
    path = paths.expand(name)
    path = paths.join(path, "tokenizer.json") if paths.is_folder(path) else path
    try:
        if paths.exists(path) or path.endswith(".json"):
            tokenizer = tokenizers.Tokenizer.from_str(entries.read_text(path))
        else:
            tokenizer = tokenizers.Tokenizer.from_pretrained(name)
    except Exception as error:  # The library raises no narrower type.
        raise UserError(f"Can't load the tokenizer {name!r}: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return json.loads(tokenizer.to_str())
