"""What is to be bounded: which loss, in which groups, and where the model answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from coldpac_utils.certificates.iid_sample import Rows
from coldpac_utils.checks import failure_probability
from coldpac_utils.guarantees.groups import Groups
from coldpac_utils.guarantees.own_loss import OwnLoss
from coldpac_utils.likelihoods import checked_targets, likelihood_named, suited_to
from coldpac_utils.likelihoods.interface import BoundedLoss, Likelihood
from coldpac_utils.network.batches import Batches, spread_rows
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.next_tokens import aligned_labels
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.records.record import Loss

FUNCTION = "function"
_OF_A_FIXED_MODEL = {
    "error": "the error rate of this model",
    "nll": "the NLL, in nats, of this model's softmax mixed with {smoothing:g} of the uniform "
    "distribution",
    "clipped": "the expected min(|y − f| / {clip:g}, 1) of this model",
    FUNCTION: "the mean of the given loss function for this model",
}
_OF_A_POSTERIOR = (
    "the mean of the given loss function for a network drawn afresh for each prediction"
)


@dataclass(frozen=True)
class Question:
    """:func:`certify`'s arguments of these names."""

    loss: str | Callable[[Tensor, Tensor], Any]
    smoothing: float
    clip: float | None
    by: Any
    abstain_below: float | None

    def __post_init__(self) -> None:
        if isinstance(self.by, str) and self.by != "class":
            raise ValueError(f'by must be "class", or a label for each row, got {self.by!r}')
        if self.abstain_below is not None:
            threshold = failure_probability(self.abstain_below, "abstain_below")
            object.__setattr__(self, "abstain_below", threshold)
        if callable(self.loss) and self.clip is not None:
            raise ValueError('clip is for loss="clipped". A function clamps its own values.')

    @property
    def needs_classes(self) -> bool:
        return isinstance(self.by, str) or self.abstain_below is not None

    def likelihood_of_module(self, name: str | None) -> Likelihood | None:
        """How to read a plain module's outputs. The user's function reads them for itself."""
        if name is None:
            if callable(self.loss) and not self.needs_classes:
                return None
            name = "regression" if self.loss == "clipped" else "classification"
        return likelihood_named(name)  # No bounded loss depends on the noise variance.


@dataclass(frozen=True)
class Scoring:
    """A question, made ready for one model's outputs on one sample.

    Attributes:
        flattened: Turns outputs as the model returns them into those that `loss` takes.
        y: The targets that `loss` takes.
    """

    question: Question
    loss: BoundedLoss
    facts: Loss
    groups: Groups
    flattened: Callable[[Tensor], Tensor]
    y: Tensor

    @classmethod
    def of(
        cls,
        question: Question,
        likelihood: Likelihood | None,
        sample: Rows,
        given_y: Tensor,
        outputs: Tensor,
        *,
        fixed: bool,
    ) -> Self:
        """`outputs` are the model's own for a few rows. `fixed` is False for a Gibbs risk."""
        flattened: Callable[[Tensor], Tensor] = _flat
        y = given_y.to(outputs.device)
        if likelihood is not None:
            if not outputs.is_floating_point():
                raise ValueError(
                    f"model returns {outputs.dtype} values. Return its real logits or predictions, "
                    "or give loss as a function, such as lambda labels, y: labels != y."
                )
            likelihood = suited_to(likelihood, outputs)
            flattened = likelihood.flattened
            y = checked_targets(likelihood, given_y, _in_float64(outputs), "data")
        flat = flattened(_in_float64(outputs))
        has_classes = likelihood is not None and y.ndim == 1 and not y.is_floating_point()
        if question.needs_classes and not has_classes:
            raise ValueError('by="class" and abstain_below need one class label for each row.')
        if callable(question.loss):
            name, own = FUNCTION, OwnLoss(question.loss, outputs, given_y)
            own.check_rows_are_independent(flat, y[torch.arange(len(flat)) * len(y) // len(flat)])
            loss = BoundedLoss(own, _OF_A_POSTERIOR, 1.0, chosen_blindly="the loss function")
        else:
            assert likelihood is not None
            name = question.loss
            loss = likelihood.bounded_loss(name, flat.shape[-1], question.smoothing, question.clip)
        smoothing = float(question.smoothing) if loss.chosen_blindly == "smoothing" else None
        clip = None if question.clip is None else float(question.clip)
        subject = _fixed_subject(name, smoothing, clip) if fixed else loss.subject
        if fixed and likelihood and name != FUNCTION and likelihood.loss_is_mean_over:
            subject += f", as a mean over {likelihood.loss_is_mean_over}"
        binary, read_as = name == "error" and has_classes, likelihood.name if likelihood else None
        facts = Loss(name, subject, loss.scale, loss.trivial, binary, read_as, smoothing, clip)
        if isinstance(question.by, str):
            groups = Groups.of_classes(y, flat.shape[-1])
        elif question.by is None:
            groups = Groups.whole(len(y))
        else:
            groups = Groups.of_labels(question.by, sample)
        return cls(question, loss, facts, groups, flattened, y)

    @classmethod
    def of_posterior(
        cls,
        question: Question,
        posterior: Posterior,
        sample: Rows,
        given: Batches,
        probe: Inputs,
        *,
        fixed: bool,
    ) -> Self:
        """`probe` holds inputs in the form that the posterior's network takes."""
        network = posterior.network
        outputs = network.copy_with_weights(posterior.mean).raw_output(spread_rows(probe, 16))
        labels = aligned_labels(network.model, given)
        return cls.of(question, network.likelihood, sample, labels, outputs, fixed=fixed)

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        """A fixed model's scores, (2, rows): the loss if it answers, and whether it does."""
        flat = self.flattened(_in_float64(outputs))
        answers = torch.ones(len(flat), dtype=torch.bool, device=flat.device)
        if (threshold := self.question.abstain_below) is not None:
            answers = ~(flat.softmax(-1).amax(-1) < threshold)  # A NaN answers, and is wrong.
        return torch.stack([self.loss(flat, y) * answers, answers]).cpu()

    def lenient(self) -> Self:
        """The same for outputs that we have made up, on which a function may leave [0, 1]."""
        if not isinstance(own := self.loss.per_example, OwnLoss):
            return self
        return replace(self, loss=replace(self.loss, per_example=replace(own, strict=False)))

    def assumptions(self, *chosen: str) -> list[str]:
        """`chosen` are the method's own settings that the sample may not have shaped."""
        by, abstains = self.groups.by, self.question.abstain_below is not None
        own = [self.loss.chosen_blindly, "the groups" * bool(by), "abstain_below" * abstains]
        *others, last = filter(None, [*chosen[:-1], *own, chosen[-1]])
        subject = f"{', '.join(others)} and {last} were" if others else f"{last} was"
        assumed = [f"{subject} fixed, or listed among the choices, before the sample was seen"]
        if by == "label":
            assumed.append("a row's group depends on no other row of the sample")
        if self.facts.name == FUNCTION:
            assumed.append("the loss function lies in [0, 1] on new examples too")
        return assumed


def _flat(outputs: Tensor) -> Tensor:
    return outputs.reshape(len(outputs), -1)


def _in_float64(outputs: Tensor) -> Tensor:
    """A masked logit of −∞ is a prediction like any other, and must not pass for an overflow."""
    if outputs.is_floating_point():
        outputs = outputs.clamp_min(torch.finfo(outputs.dtype).min)
    return outputs.float() if outputs.is_mps else outputs.double()


def _fixed_subject(name: str, smoothing: float | None, clip: float | None) -> str:
    if name == "average_error":
        raise ValueError('One fixed model has no average over draws. Give loss="error".')
    subject = _OF_A_FIXED_MODEL.get(name, f'the mean "{name}" loss of this model')
    return subject.format(smoothing=smoothing, clip=clip)
