"""Classifies sentences with a pretrained text encoder, which LoRA adapters may tune."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from coldpac_utils.models.pretrained import library, of_length
from coldpac_utils.models.seeding import seeded

_ROWS = 64
_PADDED_TO = 8  # Batches of few distinct lengths can be joined for training.


def tokeniser(name: str) -> Any:
    return library("transformers").AutoTokenizer.from_pretrained(name)


def sentence_loader(
    tokens: Any, texts: Sequence[str], labels: Sequence[int], prompt: Sequence[str]
) -> DataLoader:
    """Batches of token ids, in the given order. Sort the texts by length to spare padding.

    `read` marks the positions whose states make a sentence's features. With a `prompt`, its words,
    a blank and a full stop follow each text, and only the blank is read. Otherwise all are.
    """
    ending = " ".join(["", *prompt, tokens.mask_token, "."]) if prompt else ""
    # A text that is too long loses its beginning, so that the blank is kept.
    tokens.truncation_side = "left"

    def collated(rows: list[tuple[str, int]]) -> dict[str, Tensor]:
        found = tokens(
            [text + ending for text, _ in rows],
            padding=True,
            pad_to_multiple_of=_PADDED_TO,
            truncation=True,
            return_tensors="pt",
        )
        ids, present = found["input_ids"], found["attention_mask"]
        return {
            "input_ids": ids,
            "attention_mask": present,
            "read": (ids == tokens.mask_token_id).long() if prompt else present,
            "labels": torch.tensor([label for _, label in rows]),
        }

    pairs: Any = list(zip(texts, labels, strict=True))
    return DataLoader(pairs, batch_size=_ROWS, collate_fn=collated)


def pooled(encoder: nn.Module, input_ids: Tensor, attention_mask: Tensor, read: Tensor) -> Tensor:
    """The mean of the encoder's last states over the positions that are read."""
    states = encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
    return (states * read[..., None]).sum(1) / read.sum(1, keepdim=True)


class SentenceClassifier(nn.Module):
    """A head on the encoder's pooled states, which are scaled to a fixed length."""

    def __init__(self, encoder: nn.Module, head: nn.Module, length: float) -> None:
        super().__init__()
        self.encoder, self.head, self.length = encoder, head, length

    def forward(self, input_ids: Tensor, attention_mask: Tensor, read: Tensor) -> Tensor:
        features = pooled(self.encoder, input_ids, attention_mask, read)
        return self.head(of_length(features, self.length))


def with_adapters(encoder: Any, *, rank: int, blocks: int, scale: float, seed: int) -> nn.Module:
    """Add LoRA adapters to the queries and values of DistilBERT's last `blocks`."""
    peft, depth = library("peft"), encoder.config.num_hidden_layers
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=rank * scale,
        target_modules=["q_lin", "v_lin"],
        layers_to_transform=list(range(depth - blocks, depth)),
    )
    with seeded(seed):
        adapted: nn.Module = peft.inject_adapter_in_model(config, encoder)
    return adapted.eval()
