"""Computes once what depends on no random weight, and hands on the smaller problem that is left."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress

import torch
from torch import Tensor

from coldpac_utils.network.batches import Batches, first_rows, with_progress
from coldpac_utils.network.batches.inputs import Inputs, parts_of
from coldpac_utils.network.batches.pieces import gathered
from coldpac_utils.network.behaviour import REJECTIONS, agree
from coldpac_utils.network.frozen.head import Head
from coldpac_utils.network.frozen.resuming import Resumption
from coldpac_utils.network.network import Network, flatten
from coldpac_utils.network.prepared import form_of

Cut = Head | Resumption
Watch = Callable[[Inputs], AbstractContextManager[object]]


class _Irregular(Exception):
    """Some batch took another way through the model than the probe did."""


def _holds(cut: Cut, network: Network, probe: Inputs) -> bool:
    """Whether other weights give the very same features, and the rest then the same outputs."""
    x, own = first_rows(probe, 3), flatten(network.weights().values())
    before = cut.features(network, x)
    network.set_weights(network.other_weights())
    try:
        after = cut.features(network, x)
        if before is None or after is None:
            return False
        same = all(map(torch.equal, parts_of(before), parts_of(after)))
        expected = network(x)
        network(first_rows(probe, 2))  # What a skipped module or its hook has stored is now stale.
        return same and agree(cut.rest(before), expected)
    except REJECTIONS:
        return False
    finally:
        network.set_weights(own)


def _features(
    cut: Cut, network: Network, batches: Batches, rows: int, watch: Watch
) -> Iterator[tuple[Inputs, Tensor]]:
    for given, y in with_progress(batches, rows, "frozen layers"):
        x = first_rows(given, 2) if network.needs_two_rows and len(given) == 1 else given
        with watch(x):
            features = cut.features(network, x)
        if features is None:
            raise _Irregular
        yield features[: len(y)], y


def cut_frozen_layers(
    template: Network,
    batches: Batches,
    batch_size: int | None = None,
    *,
    running: Network | None = None,
    watch: Watch = nullcontext,
) -> tuple[Network, Batches]:
    """A template and batches that give the same outputs for any random weights, with less work.

    They are the given ones if nothing can be saved. Otherwise every example has passed through
    `running`, if that is given, inside `watch`.
    """
    parameters = template.model.named_parameters()
    if not any(weight.numel() and name not in template.names for name, weight in parameters):
        return template, batches
    with template.borrowed() as network:
        for kind in (Head, Resumption):
            if cut := _cut_of(kind, template, network, batches.probe):
                # A few rows need no pass to find the size of a batch.
                rows = batch_size or (len(batches) <= 2 and 2) or network.batch_size(batches.probe)
                with suppress(_Irregular):
                    features = gathered(_features(cut, running or network, batches, rows, watch))
                    return cut.rest, features
    return template, batches


def _cut_of(kind: type[Cut], template: Network, network: Network, probe: Inputs) -> Cut | None:
    """It is found once for each form of input, on the copy `network`."""
    known, key = template.prepared.by_form, (kind.__name__, form_of(probe))
    if key not in known:
        network.set_weights(template.flat_weights())
        cut = kind.if_any(network, probe)
        if cut and _holds(cut, network, probe):
            # A head shares its layers with `network`, which other calls will change.
            cut.rest = cut.rest.copy_with_weights() if isinstance(cut, Head) else template
            known[key] = cut
        known.setdefault(key, None)
    return known[key]  # type: ignore[no-any-return]
