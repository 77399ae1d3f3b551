"""The rows on pretrained models. Their new layers are untrained, which changes no time."""

import copy

import torch
from laplace import KronLaplace, KronLLLaplace
from measure import fastest, row, side_by_side, standard_errors_apart
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import coldpac_utils as cp
from coldpac_utils.data import load_images, load_sentences
from coldpac_utils.experiments.pretrained.protocol import DISTILBERT
from coldpac_utils.models.pretrained import backbone, library
from coldpac_utils.models.sentences import SentenceClassifier, sentence_loader, tokeniser

PRIOR_VAR, CHECK = 1e-3, "NLL, in standard errors"


@torch.no_grad()
def peer_nlls(la, batches, lams, draws):
    nlls = []
    for lam in lams:
        la.temperature = 1 / lam
        likelihoods = [
            la(x, pred_type="nn", link_approx="mc", n_samples=draws)[range(len(y)), y]
            for x, y in batches
        ]
        nlls.append(-torch.cat(likelihoods).log().mean())
    return torch.stack(nlls)


def resnet_head(lams, rows=256, draws=100):
    """The peer's last-layer class runs the backbone once for each λ, and not for each draw."""
    images = load_images("cifar10")
    x = torch.tensor(images.x_test[:rows]).permute(0, 3, 1, 2) / 127.5 - 1
    data = nn.functional.interpolate(x, 224).contiguous(), torch.tensor(images.y_test[:rows])
    few = data[0][:32], data[1][:32]
    model = library("timm").create_model("resnet18.a1_in1k", pretrained=True, num_classes=10).eval()
    posterior = cp.fit(model, few, subset="last_layer", prior_var=PRIOR_VAR)
    la = KronLLLaplace(copy.deepcopy(model), "classification", prior_precision=1 / PRIOR_VAR)
    la.fit(DataLoader(TensorDataset(*few), batch_size=32))

    def theirs(pairs, size, lams):
        return peer_nlls(la, DataLoader(TensorDataset(*pairs), batch_size=size), lams, draws)

    batch = fastest((4, 8, 16, 32), lambda size: theirs(few, size, [1]), rounds=2)
    pairs = side_by_side(
        lambda: cp.sweep(posterior, data, lams, draws),
        lambda: theirs(data, batch, lams[::10]),
        rounds=3,
    )
    z = standard_errors_apart(pairs[0][0].result[::10], pairs[0][1].result)
    work = f"Sampled sweep, ResNet-18 head: {rows} rows, {len(lams)} λ, {draws} draws"
    return row(work, 10, pairs, f"last layer, batch {batch}", CHECK, z, 4, scale=10)


class TakingOneMapping(nn.Module):
    """The form of model that the peer needs."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, batch):
        return self.model(batch["input_ids"], batch["attention_mask"], batch["read"])


def lora(rows=128, lams=(1.0, 1e4), draws=8):
    """Every block has adapters, so there is no frozen trunk to skip."""
    peft, sentences = library("peft"), load_sentences("sst2").train[:rows]
    sentences = sentences.sort_values("text", key=lambda texts: texts.str.len())
    loader = sentence_loader(tokeniser(DISTILBERT), sentences.text, sentences.label, [])
    config = peft.LoraConfig(r=4, target_modules=["q_lin", "v_lin"], init_lora_weights=False)
    encoder = peft.inject_adapter_in_model(config, backbone(DISTILBERT))
    model = SentenceClassifier(encoder, nn.Linear(768, 2), 10).eval()
    wrapped = TakingOneMapping(copy.deepcopy(model))

    def in_batches(size):
        return DataLoader(loader.dataset, batch_size=size, collate_fn=loader.collate_fn)

    def peer_fit(batches):
        la = KronLaplace(wrapped, "classification", prior_precision=1 / PRIOR_VAR)
        la.fit(batches)
        return la

    def theirs(size):
        batches = in_batches(size)
        return peer_nlls(peer_fit(batches), [(x, x["labels"]) for x in batches], lams, draws)

    def ours(size):
        posterior = cp.fit(model, in_batches(size), prior_var=PRIOR_VAR)
        return cp.sweep(posterior, in_batches(size), lams, draws)

    with torch.no_grad():
        batch = fastest((16, 32, 64), lambda size: list(map(wrapped, in_batches(size))), rounds=1)
    pairs = side_by_side(lambda: ours(batch), lambda: theirs(batch), rounds=1)
    z = standard_errors_apart(pairs[0][0].result, pairs[0][1].result)
    work = f"KFAC fit and sweep, DistilBERT with LoRA: {rows} rows, {len(lams)} λ, {draws} draws"
    return row(work, 1, pairs, f"batch {batch}", CHECK, z, 4)
