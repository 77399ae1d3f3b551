"""Several draws of a network's dense head for each draw of the costly layers below it.

The layers are independent under the posterior, so the average is that of the sampled predictive.
Each example gets its own draws of the head's weights, so their noise cancels across the data.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor, fx, nn

from coldpac_utils.network.kernels import linear
from coldpac_utils.network.likelihoods import Gaussian
from coldpac_utils.network.network import Network, first_rows, flatten
from coldpac_utils.predictives.cpu.fused import plain_module, runs_no_user_code
from coldpac_utils.predictives.cpu.layout import same_but_for_rounding
from coldpac_utils.predictives.layer_noise import layer_noise
from coldpac_utils.predictives.sampled import SampledPredictive, Sampler
from coldpac_utils.weights.noise import stream

if TYPE_CHECKING:
    from coldpac_utils.posteriors.posterior import Posterior

HEAD_DRAWS = 8
_ROWS = 1024  # fixed, so that the noise does not depend on the batch size
_TRUNK_COST = 4  # how many times the head's activations the trunk must have, to repay the split
_ROOT = "0."  # tracing wraps the model, which prefixes every name

Step = tuple[str, nn.Linear] | Callable[[Tensor], Tensor]  # a dense layer comes with its prefix


def _step(node: fx.Node, traced: fx.GraphModule) -> Step | None:
    """What a node does to its one input, if that is a dense layer or has no weights."""
    if len(node.all_input_nodes) != 1 or node.args[:1] != (node.all_input_nodes[0],):
        return None
    if layer := plain_module(node, traced, nn.Linear):
        return f"{node.target}.".removeprefix(_ROOT), layer
    if node.op == "call_module":
        module = traced.get_submodule(str(node.target))
        return module if len(node.args) == 1 and not list(module.parameters()) else None
    if node.op not in ("call_function", "call_method"):
        return None
    function = getattr(Tensor, node.target) if isinstance(node.target, str) else node.target
    rest, options = node.args[1:], node.kwargs
    return lambda x: function(x, *rest, **options)


def _split(traced: fx.GraphModule) -> tuple[fx.GraphModule, list[Step]]:
    """The trunk, and the longest chain of steps that starts at a dense layer and ends the model."""
    [output] = traced.graph.find_nodes(op="output")
    [node] = output.all_input_nodes
    chain: list[Step] = []
    head: list[Step] = []
    while (step := _step(node, traced)) is not None:
        chain.insert(0, step)
        [node] = node.all_input_nodes
        if isinstance(step, tuple):
            head, output.args = list(chain), (node,)
    traced.graph.eliminate_dead_code(lambda n: n.op in ("placeholder", "output"))
    return fx.GraphModule(traced, traced.graph), head


class HeadAveragedPredictive:
    """Like `SampledPredictive`, but each draw is (HEAD_DRAWS, examples, width)."""

    def __init__(self, posterior: "Posterior", x: Tensor, batch_size: int | None) -> None:
        network = posterior.network.holding(posterior.mean)
        traced = fx.symbolic_trace(nn.Sequential(network.model))
        self._shareable = runs_no_user_code(traced)
        trunk, self._head = _split(traced)
        self._layers = dict(step for step in self._head if isinstance(step, tuple))
        uses = Counter(id(w) for w in trunk.parameters())
        uses.update(id(w) for s in self._head if isinstance(s, tuple) for w in s[1].parameters())
        names = [
            name.removeprefix(_ROOT) for name, w in trunk.named_parameters() if w.requires_grad
        ]
        names = [name for name in network.names if name in names]
        # Its likelihood only keeps the features from being read as logits.
        self._trunk = Network(trunk, Gaussian(1.0), [_ROOT + name for name in names])
        widths = sum(layer.out_features for layer in self._layers.values())
        if (
            len(self._layers) < 2  # one layer's noise is too small a share of the whole
            or not names
            or max(uses.values()) > 1
            or any(len(block.names) > 1 for block in posterior.blocks)
            or sum(self._trunk.activations(x)) < _TRUNK_COST * HEAD_DRAWS * widths
        ):
            raise ValueError("The model has no dense head worth drawing apart.")
        self._check(posterior, network, first_rows(x, 5))
        self._features = SampledPredictive(self._of_trunk(posterior), x, batch_size)

    @property
    def overlaps(self) -> bool:
        return self._shareable and self._features.overlaps

    @classmethod
    def if_exact(cls, posterior: "Posterior", x: Tensor, batch_size: int | None) -> Self | None:
        try:
            return cls(posterior, x, batch_size)
        except Exception:  # the user's code may fail in any way on proxies
            return None

    def _check(self, posterior: "Posterior", network: Network, probe: Tensor) -> None:
        """At a draw, since tracing can bake a weight in. Repeated rows must not interact."""
        network.hold(
            posterior.mean + Sampler(posterior).offsets(stream(0, "probe", probe.device), 1)[0]
        )
        expected = network.model(probe.clone()).reshape(len(probe), -1)
        found = self._trunk(probe).repeat(2, 1)
        for step in self._head:
            found = step[1](found) if isinstance(step, tuple) else step(found)
        if not same_but_for_rounding(found.reshape(2, *expected.shape), expected.expand(2, -1, -1)):
            raise ValueError("The trunk and the head do not make up the model.")
        network.hold(posterior.mean)
        self._width = network(probe).shape[1]

    def _of_trunk(self, posterior: "Posterior") -> "Posterior":
        blocks = [b for b in posterior.blocks if _ROOT + b.names[0] in self._trunk.names]
        mean = flatten(self._trunk.weights().values())
        return replace(posterior, network=self._trunk, blocks=tuple(blocks), mean=mean)

    def outputs(self, posterior: "Posterior", seed: int) -> Iterator[Tensor]:
        generator = stream(seed, "head", posterior.mean.device)
        spreads = {
            block.names[0]: (block, block.deviation(posterior.lam, posterior.mean))
            for block in posterior.blocks
            if block.names[0].startswith(tuple(self._layers))
        }

        def dense(prefix: str, layer: nn.Linear, x: Tensor, copies: int) -> Tensor:
            outputs = linear(x, layer.weight, layer.bias).repeat(copies, 1)
            if weight := spreads.get(prefix + "weight"):
                noise = layer_noise(*weight, x[:, None], generator, copies, symmetric=False)
                outputs += noise[:, 0]
            if bias := spreads.get(prefix + "bias"):  # a small part of the noise: examples share it
                noise = layer_noise(*bias, x.new_ones(HEAD_DRAWS, 1, 1), generator, symmetric=False)
                outputs.view(HEAD_DRAWS, -1, layer.out_features).add_(noise)
            return outputs

        def through_head(x: Tensor) -> Tensor:
            rows = len(x)
            for step in self._head:
                copies = HEAD_DRAWS * rows // len(x)  # the first layer makes them
                x = dense(*step, x, copies) if isinstance(step, tuple) else step(x)
            x = x.reshape(HEAD_DRAWS, rows, -1)
            return nn.functional.pad(x, (self._width - x.shape[2], 0))  # as Network, for one logit

        for features in self._features.outputs(self._of_trunk(posterior), seed):
            yield torch.cat([through_head(part) for part in features.split(_ROWS)], 1)
