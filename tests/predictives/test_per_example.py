"""The shortcuts that give each example its own draw have the distribution of whole draws."""

import pytest
import torch
from texts import collated, reader, sentences
from torch.testing import assert_close
from zoo import case, outputs_at

import coldpac_utils as cp
from coldpac_utils.network.batches.inputs import Arguments, Bundle
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.layers import with_exact_layers
from coldpac_utils.predictives.per_example import (
    PerExampleNoise,
    PerExampleWeights,
    WholeDraws,
    group_draws,
)

DRAWS = 4000


def drawn(posterior, x, size=1, whole=False):
    """The way that is chosen, and its outputs."""
    network, weights = posterior.network.copy_with_weights(posterior.mean), posterior.weights

    def run(layers):
        way = group_draws(weights, network, layers, x, size)
        way = WholeDraws(weights, network, size) if whole else way
        return type(way), way(x, torch.Generator().manual_seed(0))

    with isolated():
        return with_exact_layers(network, x, run)


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("mlp", PerExampleNoise),
        ("cnn", PerExampleNoise),
        ("sequence", PerExampleWeights),
        ("tied", WholeDraws),
        ("twice", WholeDraws),
        ("folded", WholeDraws),
    ],
)
def test_each_way_has_the_moments_of_whole_draws(name, way):
    model, x, y = case(name)
    posterior = cp.fit(model, (x, y), prior_var=0.2).at(3, tempering="posterior")
    # With equal positions, noise that they did not share would average out.
    row = x[:1, :1].expand_as(x[:1]) if name == "sequence" else x[:1]
    chosen, found = drawn(posterior, row.repeat_interleave(DRAWS, 0))
    network = posterior.network.copy_with_weights()
    expected = torch.vmap(lambda w: network.output_at(w, row)[0])
    expected = expected(network.unflatten(posterior.sample(DRAWS))).detach()
    assert_close(expected[0], outputs_at(model, posterior.sample(1)[0], row)[0])
    assert chosen is way
    scale = float(expected.std(0).max())
    assert_close(found.mean(0), expected.mean(0), rtol=0, atol=0.08 * scale)
    assert_close(found.T.cov(), expected.T.cov(), rtol=0, atol=0.12 * scale**2)


def test_a_draw_along_a_sequence_is_a_whole_draw_whatever_the_padding():
    rows = sentences()
    posterior = cp.fit(reader(), collated(rows), prior_var=1.0)
    short, long = (Bundle(collated(rows, "tuple", length)[0], Arguments()) for length in (6, 9))
    way, found = drawn(posterior, short)
    assert way is PerExampleWeights
    assert_close(found, drawn(posterior, long, whole=True)[1])


def test_examples_that_share_a_draw_get_no_shortcut():
    model, x, y = case("mlp")
    way, found = drawn(cp.fit(model, (x, y)), x[:1].repeat(4, 1), size=2)
    assert way is WholeDraws
    assert_close(found[0], found[1])
    assert not torch.allclose(found[1], found[2])
