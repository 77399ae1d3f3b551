"""Tiny text models, and the same sentences in every form and padding that a user may have."""

from functools import partial
from types import SimpleNamespace

import torch
from torch import nn
from torch.utils.data import DataLoader

WORDS, LONGEST = 12, 6


class Reader(nn.Module):
    """Dense layers along a sequence, a mean over the real positions, and an output object."""

    def __init__(self, field="logits"):
        super().__init__()
        self.field = field
        self.embed = nn.Embedding(WORDS, 4).requires_grad_(False)
        self.a, self.b, self.head = nn.Linear(4, 5), nn.Linear(5, 4), nn.Linear(4, 3)

    def forward(self, input_ids, attention_mask):
        states = self.b(self.a(self.embed(input_ids)).tanh()).tanh() * attention_mask[..., None]
        pooled = states.sum(1) / attention_mask.sum(1, keepdim=True)
        return SimpleNamespace(**{self.field: self.head(pooled)})


class OnIds(nn.Module):
    """A text model as a map from one tensor to another, which the dense oracles take."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(input_ids=ids, attention_mask=(ids != 0).long()).logits


def reader(field="logits"):
    torch.manual_seed(0)
    return Reader(field).double()


def distilbert(layers=2):
    import transformers

    torch.manual_seed(0)
    sizes = {"vocab_size": WORDS, "dim": 4, "hidden_dim": 6, "max_position_embeddings": 16}
    config = transformers.DistilBertConfig(
        **sizes, n_layers=layers, n_heads=2, num_labels=3, initializer_range=0.5
    )
    return transformers.DistilBertForSequenceClassification(config).double()


def with_lora(model, **options):
    """Adapters that are not zero, as after training. They are all that is trainable."""
    import peft

    options = {"r": 2, "target_modules": ["q_lin", "v_lin"], "init_lora_weights": False} | options
    return peft.get_peft_model(model, peft.LoraConfig(**options))


def sentences(count=10):
    """Pairs of token ids, of which none is 0, and a label."""
    rng = torch.Generator().manual_seed(1)
    lengths = torch.randint(2, LONGEST + 1, (count,), generator=rng).tolist()
    return [(torch.randint(1, WORDS, (n,), generator=rng), i % 3) for i, n in enumerate(lengths)]


def padded(rows, length=None):
    ids = nn.utils.rnn.pad_sequence([ids for ids, _ in rows], batch_first=True)
    ids = nn.functional.pad(ids, (0, (length or ids.shape[1]) - ids.shape[1]))
    return ids, torch.tensor([label for _, label in rows])


def collated(rows, form="labels", length=None):
    ids, y = padded(rows, length)
    x = {"input_ids": ids, "attention_mask": (ids != 0).long()}
    return {"labels": x | {"labels": y}, "mapping": (x, y), "tuple": (tuple(x.values()), y)}[form]


def loader(rows, batch_size=3, form="labels", length=None, **options):
    """Without a `length`, each batch is as long as its longest sentence."""
    collate = partial(collated, form=form, length=length)
    return DataLoader(rows, batch_size, collate_fn=collate, **options)
