"""Tiny models that are awkward in different ways, and dense float64 oracles for them."""

import copy

import torch
from torch import nn
from torch.nn import functional as F

from coldpac_utils.network.batches import InMemory

DEVICES = ["cpu"] + (["cuda"] if torch.cuda.is_available() else [])


class Custom(nn.Module):
    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


def mlp(width=3):
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, width))


def tied():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3))
    model[2].weight = model[0].weight
    return model


def normalised():
    model = nn.Sequential(
        nn.Linear(4, 5),
        nn.BatchNorm1d(5),
        nn.Dropout(),
        nn.Tanh(),
        nn.LayerNorm(5),
        nn.Linear(5, 3),
    )
    model(torch.randn(20, 4))
    return model


def half_frozen():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), *mlp())
    model[0].weight.requires_grad_(False)
    model[2].bias.requires_grad_(False)
    return model


def fixup(m, x):
    h = m.stem(x) + m.shift
    h += m.scale * m.conv(F.relu(h))
    return m.head(F.relu(h, inplace=True).mean((2, 3)))


def routed(m, x):
    """The expert sees every row of the first few, and only some rows later."""
    h = torch.tanh(m.a(x))
    chosen = x[:, 0] > -1
    return m.head(h.index_put((chosen,), m.expert(h[chosen])))


def viewed(m, x):
    h = F.max_pool2d(F.relu(m.conv(x)), 2)
    return m.head(h.view(h.size(0), -1))


def dense(run, **parts):
    return lambda: Custom(run, a=nn.Linear(4, 4), head=nn.Linear(4, 3), **copy.deepcopy(parts))


VECTOR, IMAGE, SEQUENCE, TOKENS = (4,), (2, 7, 7), (3, 4), None

# name: (builder, input shape, parameters that must get Kronecker factors)
MODELS = {
    "mlp": (mlp, VECTOR, {"0", "2"}),
    "bare": (lambda: nn.Linear(4, 3), VECTOR, {""}),
    "inplace": (
        lambda: nn.Sequential(nn.ReLU(True), nn.Linear(4, 6), nn.ReLU(True), nn.Linear(6, 3)),
        VECTOR,
        {"1", "3"},
    ),
    "cnn": (
        lambda: nn.Sequential(
            nn.Conv2d(2, 3, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(3, 8, 2, stride=2, dilation=2, padding=(1, 0), bias=False),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(16, 3),
        ),
        IMAGE,
        {"0", "3", "6"},
    ),
    "viewed": (
        lambda: Custom(viewed, conv=nn.Conv2d(2, 3, 3), head=nn.Linear(12, 3)),
        IMAGE,
        {"conv", "head"},
    ),
    "grouped": (
        lambda: nn.Sequential(nn.Conv2d(2, 2, 5, groups=2), nn.Flatten(), nn.Linear(18, 3)),
        IMAGE,
        {"2"},
    ),
    "fixup": (
        lambda: Custom(
            fixup,
            stem=nn.Conv2d(2, 2, 3),
            conv=nn.Conv2d(2, 2, 3, padding="same"),
            head=nn.Linear(2, 3),
            shift=nn.Parameter(torch.tensor(0.1)),
            scale=nn.Parameter(torch.ones(1)),
        ),
        IMAGE,
        {"stem", "conv", "head"},
    ),
    "normalised": (normalised, VECTOR, {"0", "5"}),
    "half_frozen": (half_frozen, VECTOR, {"2", "4"}),
    "tied": (tied, VECTOR, {"4"}),
    "twice": (dense(lambda m, x: m.head(m.a(m.a(x).tanh()))), VECTOR, {"head"}),
    "functional": (dense(lambda m, x: m.head(m.a(x).tanh() @ m.a.weight)), VECTOR, {"head"}),
    "listed": (dense(lambda m, x: m.head(x @ next(m.a.parameters()).tanh())), VECTOR, {"head"}),
    "unused": (dense(lambda m, x: m.head(x)), VECTOR, {"head"}),
    "flipped": (dense(lambda m, x: m.head(m.a(x.flip(0)).flip(0).tanh())), VECTOR, {"head"}),
    "routed": (
        lambda: Custom(routed, a=nn.Linear(4, 4), expert=nn.Linear(4, 4), head=nn.Linear(4, 3)),
        VECTOR,
        {"a", "head"},
    ),
    "sequence": (dense(lambda m, x: m.head(m.a(x).tanh().mean(1))), SEQUENCE, {"a", "head"}),
    "folded": (
        dense(lambda m, x: m.head(m.a(x.reshape(-1, 4)).tanh().reshape(x.shape).mean(1))),
        SEQUENCE,
        {"head"},
    ),
    "recurrent": (
        lambda: Custom(
            lambda m, x: m.head(m.rnn(x)[0][:, -1]),
            rnn=nn.LSTM(4, 2, batch_first=True),
            head=nn.Linear(2, 3),
        ),
        SEQUENCE,
        {"head"},
    ),
    "attention": (
        lambda: Custom(
            lambda m, x: m.head(m.encoder(m.embed(x)).mean(1)),
            embed=nn.Embedding(6, 4),
            encoder=nn.TransformerEncoderLayer(4, 2, 4, batch_first=True),
            head=nn.Linear(4, 3),
        ),
        TOKENS,
        {"encoder.linear1", "encoder.linear2", "head"},
    ),
}


def case(name, n=9, dtype=torch.float64, device="cpu"):
    """A model in training mode, inputs, and labels of three classes."""
    build, shape, _ = MODELS[name]
    torch.manual_seed(0)
    model = build().to(device, dtype)
    x = torch.randint(6, (n, 3)) if shape is TOKENS else torch.randn(n, *shape).to(dtype)
    if name == "routed":
        x[:3, 0], x[-1, 0] = 1.0, -2.0
    return model, x.to(device), (torch.arange(n) % 3).to(device)


def ingredients(posterior, x):
    """What a predictive is built from."""
    return posterior.network.copy_with_weights(posterior.mean), InMemory(x)


def trainable(model):
    return [p for p in model.parameters() if p.requires_grad]


def outputs_at(model, flat, x):
    twin = copy.deepcopy(model).eval()
    nn.utils.vector_to_parameters(flat.clone(), trainable(twin))
    return twin(x.clone()).detach()


def jacobian(model, x):
    """Outputs and their (examples, outputs, weights) Jacobian, one backward pass per entry."""
    twin = copy.deepcopy(model).cpu().double().eval()
    x = x.cpu().double() if x.is_floating_point() else x.cpu()
    outputs = twin(x.clone())
    rows = [
        torch.autograd.grad(entry, trainable(twin), retain_graph=True, materialize_grads=True)
        for entry in outputs.flatten()
    ]
    flat = torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])
    return outputs.detach(), flat.reshape(*outputs.shape, -1)


def gauss_newton(model, x, noise_var=None):
    outputs, J = jacobian(model, x)
    if noise_var is not None:
        return torch.einsum("ncd,nce->de", J, J) / noise_var
    p = outputs.softmax(1)
    return torch.einsum("ncd,nck,nke->de", J, p.diag_embed() - p[:, :, None] * p[:, None], J)


def covariance(posterior):
    """The dense covariance, assembled from the stored bases with torch.kron."""
    parts = []
    for block in posterior.blocks:
        left, right = (
            torch.eye(size).double() if basis is None else basis.cpu().double()
            for size, basis in zip(block.shape, (block.left, block.right), strict=True)
        )
        basis = torch.kron(left.contiguous(), right.contiguous())
        of_prior = posterior.lam if posterior.tempering == "posterior" else 1
        precision = posterior.lam * block.curvature + of_prior / block.prior_var
        parts.append(basis / precision.expand(block.shape).flatten() @ basis.T)
    return torch.block_diag(*parts)


def curvature(posterior):
    return torch.linalg.inv(covariance(posterior.at(1, prior_var=1))) - torch.eye(posterior.size)
