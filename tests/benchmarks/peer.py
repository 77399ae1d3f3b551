"""The same work through laplace-torch."""

import copy
import math

import torch
from laplace import DiagLaplace, KronLaplace
from laplace.curvature import CurvlinopsGGN
from laplace.curvature.asdl import AsdlGGN
from laplace.curvature.backpack import BackPackGGN
from torch.utils.data import DataLoader, TensorDataset

BACKENDS = {"Curvlinops": CurvlinopsGGN, "BackPACK": BackPackGGN, "ASDL": AsdlGGN}


def fit(subject, data, structure, prior_var=1e-2, backend=None, batch=64):
    kind = {"diagonal": DiagLaplace, "kfac": KronLaplace}[structure]
    backend = BACKENDS[backend or ("BackPACK" if structure == "diagonal" else "Curvlinops")]
    la = kind(
        copy.deepcopy(subject.model),
        subject.likelihood,
        prior_precision=1 / prior_var,
        backend=backend,
    )
    la.fit(DataLoader(TensorDataset(*data), batch_size=batch))
    return la


def with_backend(la, subject, backend):
    """The same fitted posterior, predicting through another backend."""
    other = type(la)(copy.deepcopy(subject.model), subject.likelihood, backend=BACKENDS[backend])
    for name in ("H", "H_facs", "mean", "n_outputs", "n_data", "prior_precision"):
        setattr(other, name, getattr(la, name, None))
    other.model.output_size = la.n_outputs
    return other


@torch.no_grad()
def sampled_nlls(la, data, lams, draws, batch):
    x, y = data
    nlls = []
    for lam in lams:
        la.temperature = 1 / lam
        samples = torch.cat(
            [
                la.predictive_samples(part, pred_type="nn", n_samples=draws)
                for part in x.split(batch)
            ],
            1,
        )
        if y.is_floating_point():
            log_densities = -((samples - y) ** 2).sum(2) / 2 - math.log(2 * math.pi) / 2
            nlls.append(math.log(draws) - log_densities.logsumexp(0).mean().item())
        else:
            nlls.append(-samples.mean(0)[range(len(y)), y].log().mean().item())
    return torch.tensor(nlls, dtype=torch.float64)


def linearised(la, x, lams, draws, batch):
    """Class probabilities, (λ, examples, classes)."""
    each = []
    for lam in lams:
        la.temperature = 1 / lam
        each.append(
            torch.cat([la(part, link_approx="mc", n_samples=draws) for part in x.split(batch)])
        )
    return torch.stack(each)


@torch.no_grad()
def full_passes(la, data, draws, batch):
    """Each draw's error on the whole sample."""
    x, y = data
    model, errors = copy.deepcopy(la.model), []
    for weights in la.sample(draws):
        torch.nn.utils.vector_to_parameters(weights, model.parameters())
        labels = torch.cat([model(part).argmax(1) for part in x.split(batch)])
        errors.append((labels != y).double().mean())
    return torch.stack(errors)
