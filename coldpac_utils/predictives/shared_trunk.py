"""Several draws of a network's dense head for each draw of the costly layers below it.

The layers are independent under the posterior, so the average is that of the sampled predictive.
The head's noise is drawn on its outputs (Kingma et al., 2015), and all the examples share it.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Self

import torch
from torch import Tensor, fx, nn
from torch.nn.functional import linear

from coldpac_utils.likelihoods.gaussian import Gaussian
from coldpac_utils.network.batches import Batches, first_rows
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.network import Network, flatten
from coldpac_utils.predictives.cpu.fused import plain_module, runs_no_user_code
from coldpac_utils.predictives.cpu.layout import same_but_for_rounding
from coldpac_utils.predictives.sampled import SampledPredictive
from coldpac_utils.predictives.tracing import ROOT, traced
from coldpac_utils.weights.gaussian import Block, GaussianWeights
from coldpac_utils.weights.noise import stream

HEAD_DRAWS = 8
_ROWS = 1024  # This many go through the head at once.
# The split pays once the trunk has this many times the activations of all the head's draws.
_TRUNK_COST = 4

Step = tuple[str, nn.Linear] | Callable[[Tensor], Tensor]  # a dense layer comes with its prefix


def _step(node: fx.Node, model: fx.GraphModule) -> Step | None:
    """What a node does to its one input, if that is a dense layer or has no weights."""
    if len(node.all_input_nodes) != 1 or node.args[:1] != (node.all_input_nodes[0],):
        return None
    if layer := plain_module(node, model, nn.Linear):
        return f"{node.target}.".removeprefix(ROOT), layer
    if node.op == "call_module":
        module = model.get_submodule(str(node.target))
        return module if len(node.args) == 1 and not list(module.parameters()) else None
    if node.op not in ("call_function", "call_method"):
        return None
    function = getattr(Tensor, node.target) if isinstance(node.target, str) else node.target
    rest, options = node.args[1:], node.kwargs
    return lambda x: function(x, *rest, **options)


def _split(model: fx.GraphModule) -> tuple[fx.GraphModule, list[Step]]:
    """The trunk, and the longest chain of steps that starts at a dense layer and ends the model."""
    [output] = model.graph.find_nodes(op="output")
    [node] = output.all_input_nodes
    chain: list[Step] = []
    head: list[Step] = []
    while (step := _step(node, model)) is not None:
        chain.insert(0, step)
        [node] = node.all_input_nodes
        if isinstance(step, tuple):
            head, output.args = list(chain), (node,)
    model.graph.eliminate_dead_code(lambda n: n.op in ("placeholder", "output"))
    return fx.GraphModule(model, model.graph), head


def _make_up(trunk: Network, head: list[Step], network: Network, probe: Inputs) -> bool:
    """Whether the two parts give the network's outputs, and repeated rows do not interact."""
    own = flatten(network.weights().values())
    network.set_weights(network.other_weights())  # Tracing can take a weight for a constant.
    expected = network.raw_output(probe).reshape(len(probe), -1).repeat(2, 1)
    try:
        found = trunk(probe).repeat(2, 1)
        for step in head:
            found = step[1](found) if isinstance(step, tuple) else step(found)
        return same_but_for_rounding(found.reshape(expected.shape), expected)
    except RuntimeError:  # The head takes more than a vector per example, so the shapes clash.
        return False
    finally:
        network.set_weights(own)


def _noise(block: Block, deviation: Tensor, normal: Tensor, x: Tensor) -> Tensor:
    """(W − mean) · x, for x of (1 or HEAD_DRAWS, examples, inputs), in pairs of opposite noise."""
    x = x if block.right is None else x @ block.right
    noise = linear(x.square(), deviation.square()).sqrt_() * torch.cat([normal, -normal])
    return noise if block.left is None else linear(noise, block.left)


class SharedTrunkPredictive:
    """Like `SampledPredictive`, but each draw is (HEAD_DRAWS, examples, width)."""

    def __init__(
        self, trunk: Network, head: list[Step], width: int, batches: Batches, batch_size: int | None
    ) -> None:
        self._trunk_names = {name.removeprefix(ROOT) for name in trunk.names}
        self._head, self._width = head, width
        self._layers = dict(step for step in head if isinstance(step, tuple))
        self._features = SampledPredictive(trunk, batches, batch_size)
        self.suits_two_threads = self._features.suits_two_threads

    @classmethod
    def if_suited(cls, network: Network, batches: Batches, batch_size: int | None) -> Self | None:
        """None unless costly layers feed a dense head, and share no weight with it."""
        if len(batches.layouts) > 1 or (model := traced(network, batches.probe)) is None:
            return None
        shareable, probe = runs_no_user_code(model), first_rows(batches.probe, 5)
        body, head = _split(model)
        layers = [step[1] for step in head if isinstance(step, tuple)]
        uses = Counter(id(weight) for part in (body, *layers) for weight in part.parameters())
        in_body = dict(body.named_parameters())
        names = [ROOT + name for name in network.names if ROOT + name in in_body]
        # One layer's noise would be too small a share of the whole to repay the split.
        if len(layers) < 2 or not names or max(uses.values()) > 1:
            return None
        # This likelihood only keeps the features from being read as logits.
        trunk = Network(body, Gaussian(1.0), names)
        trunk.needs_two_rows = network.needs_two_rows
        widths = sum(layer.out_features for layer in layers)
        if not _make_up(trunk, head, network, probe):
            return None
        if sum(trunk.activations(probe)) < _TRUNK_COST * HEAD_DRAWS * widths:
            return None
        found = cls(trunk, head, network.width(probe), batches, batch_size)
        found.suits_two_threads &= shareable
        return found

    def outputs(self, weights: GaussianWeights, seed: int) -> Iterator[Tensor]:
        """`weights` must have a block for each parameter."""
        generator = stream(seed, "head", weights.mean.device)
        spreads = {
            block.names[0]: (block, block.deviation(weights.lam, weights.mean))
            for block in weights.blocks
            if block.names[0].startswith(tuple(self._layers))
        }
        normals = {
            name: weights.mean.new_empty(HEAD_DRAWS // 2, 1, block.shape[0])
            for name, (block, _) in spreads.items()
        }

        def dense(prefix: str, layer: nn.Linear, x: Tensor, rows: int) -> Tensor:
            x = x.reshape(-1, rows, layer.in_features)  # The first layer makes the copies.
            outputs = linear(x, layer.weight, layer.bias).expand(HEAD_DRAWS, -1, -1).clone()
            for name, inputs in ((prefix + "weight", x), (prefix + "bias", x.new_ones(1, 1, 1))):
                if name in spreads:
                    outputs += _noise(*spreads[name], normals[name], inputs)
            return outputs.flatten(0, 1)

        def through_head(x: Tensor) -> Tensor:
            rows = len(x)
            for step in self._head:
                x = dense(*step, x, rows) if isinstance(step, tuple) else step(x)
            x = x.reshape(HEAD_DRAWS, rows, -1)
            return nn.functional.pad(x, (self._width - x.shape[2], 0))  # One logit becomes two.

        for features in self._features.outputs(weights.marginal(self._trunk_names), seed):
            for normal in normals.values():
                normal.normal_(generator=generator)
            yield torch.cat([through_head(part) for part in features.split(_ROWS)], 1)
