"""The public `certify`: it checks the arguments, and hands them to one of three theorems."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn

from coldpac_utils.certificates.premises import candidates_of
from coldpac_utils.certificates.sources import Sources
from coldpac_utils.checks import failure_probability, limited, one_of, whole
from coldpac_utils.guarantees.certificate import Certificate
from coldpac_utils.guarantees.gibbs import certify_gibbs
from coldpac_utils.guarantees.holdout import certify_holdout
from coldpac_utils.guarantees.question import Question
from coldpac_utils.guarantees.single_draw import certify_single_draw
from coldpac_utils.network.isolation import isolated
from coldpac_utils.posteriors.chains.samples import Samples
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.records.arithmetic import METHODS


def certify(
    posterior: Posterior | nn.Module,
    data: Any,
    *,
    prior_data: Any,
    delta: float = 0.05,
    mc_delta: float | None = None,
    choices: int = 1,
    loss: str | Callable[[Tensor, Tensor], Any] = "error",
    method: str = "maurer",
    draws: int | None = None,
    seed: int = 0,
    lams: Iterable[float] | None = None,
    prior_vars: Iterable[float] | None = None,
    smoothing: float = 1e-3,
    clip: float | None = None,
    row_ids: Any = None,
    data_free: bool = False,
    pretrained_on: str | None = None,
    checkpoint: Any = None,
    tempering: str | None = None,
    by: Any = None,
    abstain_below: float | None = None,
    output: Callable[[Any], Tensor] | None = None,
    likelihood: str | None = None,
) -> Certificate:
    """Bound the risk on new data, with probability at least 1 − `delta`.

    A plain module gets a hold-out bound, and must be independent of `data`. A posterior may depend
    on `data` in any way. Its prior may not, nor may anything else that the KL does not pay for.
    The call is refused unless a source accounts for each such tensor.

    Args:
        posterior: Any ``nn.Module``, or a :class:`Posterior`. Export :class:`Samples` first.
        data: The i.i.d. sample, each example once, in any form that :func:`fit` takes.
        prior_data: All data behind a plain module, or behind anything that a posterior's KL does
            not pay for (the prior, frozen weights, BatchNorm statistics, input scaling); or None
            if there is none. Give it in a form that `data` can have, or as one array of inputs.
        delta: The total probability of failure.
        mc_delta: For a Gibbs risk, the part of it spent on Monte Carlo error; by default a fifth.
        choices: How many alternatives you tried outside this call: models, priors, certificates
            of which you keep the least, and for Catoni's bound values of λ.
        loss: ``"error"`` (the 0-1 loss), ``"nll"`` (after `smoothing`), ``"average_error"`` (the
            error of a posterior's averaged softmax), or for regression ``"clipped"``:
            min(\\|y − f\\| / `clip`, 1), with \\|y − f\\| averaged over the outputs. Or a function
            ``loss(outputs, y)`` that returns each row's loss, in [0, 1].
        method: For a posterior, ``"single_draw"`` certifies one network drawn from it.
            ``"maurer"`` bounds its Gibbs risk, and so does ``"catoni"`` at the posterior's λ.
            A plain module always gets ``"holdout"``.
        draws: For a single draw, how many to pick from at each λ and prior variance; by default
            100. For a Gibbs risk, the fewest to take, rounded up to cover `data` equally; by
            default 100,000. Both defaults are smaller for large networks.
        seed: Fixes the draws. The least of several seeds' certificates needs `choices`.
        lams: Values of λ to search for the tightest bound. Free under Maurer's bound.
        prior_vars: Prior variances to search, chosen without `data`. Each counts as a choice.
        smoothing: For ``"nll"``, the share of each prediction that is spread evenly over the
            classes, which keeps the loss finite. Choose it without `data`.
        clip: For ``"clipped"``, the miss that counts as a whole error, in the units of y. Choose
            it without `data`.
        row_ids: (ids of `data`, ids of `prior_data`), which show that equal rows of a coarse
            table are different records.
        data_free: Declares that no data shaped the frozen weights, buffers and other state for
            which nothing else accounts.
        pretrained_on: Names outside data behind a checkpoint, such as ``"ImageNet-1k"``. The
            certificate prints it as an assumption that cannot be checked. If you have trained
            the checkpoint's weights further, give that data as `prior_data` too.
        checkpoint: What the model was first loaded from: a file, a folder, a hub name, a
            torchvision weights object, or a list of those. Its values are compared with the
            model's. A hub model from timm, transformers or peft names its own.
        tempering: As in :meth:`Posterior.at`.
        by: ``"class"``, or a label for each row of `data`, in its Dataset's order. Each group
            gets a bound, and they all hold at once.
        abstain_below: For a plain classifier: bound the loss where its largest probability is at
            least this, and how often that is. Choose it without `data`.
        output: For a plain module, as in :func:`fit`.
        likelihood: For a plain module, how to read its outputs, by a name that :func:`fit` takes.
            By default it follows from `loss`.
    """
    method = _method_for(posterior, method)
    sources = Sources(prior_data, row_ids, data_free, pretrained_on, checkpoint)
    question = Question(loss, smoothing, clip, by, abstain_below)
    delta, seed = failure_probability(delta), whole("seed", seed, least=0)
    options: dict[str, Any] = {"delta": delta, "choices": whole("choices", choices)}

    if isinstance(posterior, nn.Module):
        search = {"lams": lams, "prior_vars": prior_vars, "tempering": tempering}
        _leave_out("a plain module, which is not drawn", mc_delta=mc_delta, draws=draws, **search)
        options |= {"likelihood": question.likelihood_of_module(likelihood), "output": output}
        with isolated():
            return certify_holdout(posterior, data, sources, question, **options)

    _leave_out("a posterior, which has its own", output=output, likelihood=likelihood)
    _leave_out(
        "a posterior; it needs a plain module and held-out rows", abstain_below=abstain_below
    )
    options |= {
        "draws": None
        if draws is None
        else limited("draws", draws, "certificate draws" if method != "single_draw" else "draws"),
        "seed": seed,
    }
    candidates = candidates_of(posterior, lams, prior_vars, tempering)
    with isolated():
        if method == "single_draw":
            _leave_out("a single draw, whose loss is measured exactly", mc_delta=mc_delta)
            return certify_single_draw(posterior, candidates, data, sources, question, **options)
        options |= {"method": method, "mc_delta": _monte_carlo_share(delta, mc_delta)}
        return certify_gibbs(posterior, candidates, data, sources, question, **options)


def _method_for(subject: Any, method: str) -> str:
    one_of("method", method, METHODS)
    if isinstance(subject, Samples):
        raise TypeError(
            "Samples cannot be certified. The bound needs the KL from the prior to a known "
            "distribution, and independent draws from just that one. A chain gives neither, and a "
            "finite set of weights has an infinite KL. Certify samples.export() on held-out rows."
        )
    if isinstance(subject, nn.Module):
        if method not in ("holdout", "maurer"):  # The second is the default.
            raise ValueError(
                f'method="{method}" needs a posterior, from fit or fit_for_bound. A plain module '
                "gets a hold-out bound: leave method out."
            )
        return "holdout"
    if not isinstance(subject, Posterior):
        raise TypeError(
            "posterior must come from fit, from_laplace or load, or be a torch.nn.Module, not a "
            f"{type(subject).__name__}."
        )
    if method == "holdout":
        raise ValueError('method="holdout" is for one fixed nn.Module. Give that, not a posterior.')
    return method


def _leave_out(subject: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"{name} does not apply to {subject}. Leave it out.")


def _monte_carlo_share(delta: float, mc_delta: float | None) -> float:
    mc_delta = delta / 5 if mc_delta is None else failure_probability(mc_delta, "mc_delta")
    if mc_delta >= delta:
        raise ValueError(f"mc_delta is a part of delta, so it must be below {delta}: {mc_delta}")
    return mc_delta
