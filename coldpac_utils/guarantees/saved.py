"""A certificate from a file, and its check against the model and the data."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from coldpac_utils.bounds import kl_inverse
from coldpac_utils.certificates.checkpoints import Checkpoint
from coldpac_utils.certificates.iid_sample import Rows, read_sample
from coldpac_utils.certificates.unpaid_state import observe
from coldpac_utils.files import atomic_write
from coldpac_utils.guarantees.certificate import Certificate
from coldpac_utils.guarantees.density import Density
from coldpac_utils.guarantees.digests import data_digest, weights_digest
from coldpac_utils.guarantees.fixed_model import FixedModel, rounding_of
from coldpac_utils.guarantees.gibbs import gibbs_risks
from coldpac_utils.guarantees.question import FUNCTION, Question, Scoring
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.behaviour import checked_examples
from coldpac_utils.network.copying import private_copy
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.network import Output, flatten
from coldpac_utils.network.next_tokens import aligned_labels
from coldpac_utils.posteriors.posterior import Posterior, load
from coldpac_utils.records import file
from coldpac_utils.records.audit import check_posterior_file
from coldpac_utils.records.record import Group
from coldpac_utils.weights.noise import stream

_OTHER_PROCESSOR = 1e-4  # the share of an output's size by which other kernels may move it
_MOST_TIES = 0.005  # the share of the rows, and two more, that rounding may decide otherwise
_FALSE_ALARM = 1e-6  # the probability that two honest Monte Carlo estimates are held to differ


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SavedCertificate(Certificate):
    """A :class:`Certificate` from :func:`load_certificate`. It has no `model` or `posterior`."""

    path: Path
    posterior_digest: str | None

    def check(
        self,
        model: nn.Module | Posterior,
        data: Any,
        *,
        loss: Callable[[Tensor, Tensor], Any] | None = None,
        by: Any = None,
        output: Output | None = None,
        checkpoint: Any = None,
    ) -> None:
        """Raise a ValueError unless the model and the data give the certificate's numbers.

        It recomputes the digests and the loss on the sample, and the density ratio or the KL.

        Args:
            model: The certified module. For a Gibbs risk, the posterior, or the module that
                `fit` or `fit_for_bound` was given.
            data: The sample, in any order and any form that :func:`certify` takes.
            loss: The loss again, if it was a function. A file holds no code.
            by: The rows' labels again, if the groups were given so.
            output: That function again, if there was one.
            checkpoint: If it is given, its digest is compared too.
        """
        record, question = self.record, self._question(loss, by)
        is_gibbs = record.posterior is not None and record.draw is None
        if not isinstance(model, nn.Module | Posterior if is_gibbs else nn.Module):
            raise TypeError(f"model must be the certified module, not a {type(model).__name__}.")
        if checkpoint is not None:
            named = checkpoint if isinstance(checkpoint, list | tuple) else [checkpoint]
            if {Checkpoint.read(n).fingerprint for n in named} != set(record.digests.checkpoints):
                raise ValueError("checkpoint is not the one that this certificate names.")
        with isolated():
            if isinstance(model, Posterior) or is_gibbs:
                self._check_gibbs(self._posterior_of(model, output), data, question)
                return
            self._check_weights(model)
            if record.draw:
                posterior = load(self._posterior_file(), model, output=output)
                drawn = posterior.network.with_model(private_copy(model)).weights().values()
                found = Density(posterior).log_ratio(flatten(drawn))
                _compare("log density ratio", found, record.draw.log_ratio)
            self._check_fixed(model, output, data, question)

    def _question(self, loss: Any, by: Any) -> Question:
        record, facts = self.record, self.record.loss
        if facts.name == FUNCTION and not callable(loss):
            raise ValueError("This certificate is for a loss function. Give it again as loss=.")
        if facts.name != FUNCTION and loss not in (None, facts.name):
            raise ValueError(f'This certificate is for the loss "{facts.name}". Leave loss out.')
        if record.by == "label" and by is None:
            raise ValueError("This certificate is by group. Give each row's label again as by=.")
        by = "class" if record.by == "class" and by is None else by
        smoothing = facts.smoothing or 0.5  # It is None only where the loss does not read it.
        return Question(loss or facts.name, smoothing, facts.clip, by, record.abstain_below)

    def _posterior_file(self) -> Path:
        if not (path := file.posterior_path(self.path)).is_file():
            raise ValueError(f"This needs {path}, which was saved beside the certificate.")
        check_posterior_file(path, self.posterior_digest)
        return path

    def _save_posterior(self, path: Path) -> None:
        atomic_write(path, self._posterior_file().read_bytes())

    def _posterior_of(self, model: nn.Module | Posterior, output: Output | None) -> Posterior:
        if isinstance(model, Posterior):
            return model
        posterior = load(self._posterior_file(), model, output=output)
        ends = (
            posterior.network.copy_with_weights(w).model
            for w in (posterior.mean, posterior.prior_mean)
        )
        if weights_digest(private_copy(model)) not in map(weights_digest, ends):
            raise ValueError(
                "The weights of model are neither the posterior's mean nor the prior's. Give the "
                "module that was fitted, or a posterior, such as the one that load reads from "
                f"{self._posterior_file()}."
            )
        return posterior

    def _check_weights(self, model: nn.Module) -> None:
        if weights_digest(model) != self.record.digests.weights:
            raise ValueError(
                "The weights of model are not those that were certified: their digest differs. "
                "Give the certificate's own model, with the same names and in the same precision."
            )

    def _check_sample(self, sample: Rows, given: Batches, scoring: Scoring) -> None:
        record, groups = self.record, scoring.groups
        if len(sample) != record.n:
            raise ValueError(f"data has {len(sample):,} rows, and the sample had {record.n:,}.")
        sizes = list(zip(groups.labels, groups.sizes, strict=True))
        if groups.by != record.by or sizes != [(g.label, g.n) for g in record.groups]:
            raise ValueError("The groups are not those that were certified.")
        if data_digest(sample, given.y, groups) != record.digests.data:
            raise ValueError(
                "data is not the sample that was certified: the digest differs, so some row has "
                "another input, target or group."
            )
        for name in ("scale", "trivial", "binary"):
            _compare(f"loss's {name}", getattr(scoring.facts, name), getattr(record.loss, name))

    def _check_fixed(
        self, model: nn.Module, output: Output | None, data: Any, question: Question
    ) -> None:
        """A row that is nearly a tie may fall either way on another processor, and no other."""
        sample, given = read_sample(data)
        fixed = FixedModel(model, output, given)
        likelihood = question.likelihood_of_module(self.record.loss.likelihood)
        scoring = Scoring.of(
            question, likelihood, sample, aligned_labels(model, given), fixed.probed, fixed=True
        )
        self._check_sample(sample, given, scoring)
        generator, lenient, parts = stream(0, "rounding"), scoring.lenient(), []
        for outputs, y in fixed.on_sample(scoring.y):
            scores = [scoring(outputs, y)]
            for noise in torch.randn(4, *outputs.shape, generator=generator):
                nudge = rounding_of(outputs, _OTHER_PROCESSOR) * noise.to(outputs.device)
                if nudge.any():
                    scores += [lenient(outputs + sign * nudge, y) for sign in (1, -1)]
            parts.append(torch.stack([scores[0], *torch.stack(scores).aminmax(dim=0)]))
        sums = scoring.groups.sums(torch.cat(parts, -1))
        for group, (losses, answers) in zip(self.record.groups, sums.permute(2, 1, 0), strict=True):
            stated = {"summed loss": group.empirical * group.answers, "answers": group.answers}
            for name, found in zip(stated, (losses, answers), strict=True):
                here, least, most = found.tolist()
                explained = least - 1e-7 * group.n <= stated[name] <= most + 1e-7 * group.n
                # A model that is all ties must not be able to claim any number.
                if not explained or abs(stated[name] - here) > 2 + _MOST_TIES * group.n:
                    raise _differs(f"{name} on {group.label!r} rows", here, stated[name])

    def _check_gibbs(self, posterior: Posterior, data: Any, question: Question) -> None:
        """Other draws give another estimate, so the two need only agree within their errors."""
        record, template = self.record, posterior.network
        self._check_weights(template.copy_with_weights(posterior.mean).model)
        _compare("KL", posterior.kl(), self.kl)
        sample, given = read_sample(data)
        batches = checked_examples(template, given)
        scoring = Scoring.of_posterior(
            question, posterior, sample, given, batches.probe, fixed=False
        )
        self._check_sample(sample, given, scoring)
        observed = observe(posterior, batches)
        again = gibbs_risks(posterior, observed, scoring, self.draws, 0, "check")
        nats = math.log(4 * len(again) / _FALSE_ALARM)
        for stated, found in zip(record.groups, again, strict=True):
            if stated.n and not _intervals_meet(stated, found, nats):
                raise _differs(f"loss on {stated.label!r} rows", found.empirical, stated.empirical)


def _intervals_meet(first: Group, second: Group, nats: float) -> bool:
    upper = min(kl_inverse(g.empirical, nats / g.draws) for g in (first, second))
    return all(1 - kl_inverse(1 - g.empirical, nats / g.draws) <= upper for g in (first, second))


def _compare(name: str, found: float, stated: float) -> None:
    if not math.isclose(found, stated, rel_tol=1e-9, abs_tol=1e-5):
        raise _differs(name, found, stated)


def _differs(name: str, found: float, stated: float) -> ValueError:
    return ValueError(
        f"The certificate gives {stated:.10g} for the {name}, but the model and data give "
        f"{found:.10g}. Either that number is wrong, or the model's code, loss or output differs."
    )


def load_certificate(path: str | os.PathLike[str]) -> SavedCertificate:
    """Read what :meth:`Certificate.save` wrote, and recompute its bound as ``coldpac check`` does.

    A file that is damaged, too large, newer than this coldpac, or at odds with itself raises a
    ValueError. Nothing in it is run.
    """
    record, digest = file.read(Path(path))
    return SavedCertificate.of(record, path=Path(path).absolute(), posterior_digest=digest)
