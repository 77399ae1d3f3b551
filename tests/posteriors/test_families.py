import pytest
import torch
from torch.distributions import Normal, kl_divergence
from zoo import case, covariance

import coldpac_utils as cp
from coldpac_utils.posteriors.families import block_diagonal, with_prior_covariance, with_variances


def fitted(structure):
    model, x, y = case("mlp", n=30)
    return model, cp.fit(model, (x, y), structure=structure, prior_var=0.5).at(3), (x, y)


def random_variances(posterior, low, high):
    return [torch.empty(b.shape).double().uniform_(low, high) for b in posterior.blocks]


def test_the_baseline_has_the_priors_covariance_at_the_trained_weights():
    posterior = fitted("kfac")[1]
    baseline = with_prior_covariance(posterior)
    assert torch.equal(baseline.mean, posterior.mean)
    assert torch.allclose(covariance(baseline), 0.5 * torch.eye(posterior.size).double())
    assert baseline.kl() == pytest.approx(posterior.mean.square().sum().item())


def test_blocks_from_kfac_are_those_that_fit_gives():
    derived = block_diagonal(fitted("kfac")[1])
    assert torch.allclose(covariance(derived), covariance(fitted("block")[1]))


@pytest.mark.parametrize("own_prior", [False, True])
def test_given_variances_are_the_posteriors(own_prior):
    posterior = fitted("kfac")[1]
    variances, priors = random_variances(posterior, 0.01, 0.5), random_variances(posterior, 1, 2)
    direct = with_variances(posterior, variances, priors if own_prior else None)
    flat, prior = (torch.cat([v.flatten() for v in each]) for each in (variances, priors))
    assert torch.allclose(covariance(direct), flat.diag())
    spread = prior.sqrt() if own_prior else 0.5**0.5
    expected = kl_divergence(Normal(posterior.mean, flat.sqrt()), Normal(0 * flat, spread)).sum()
    assert direct.kl() == pytest.approx(expected.item())


def test_a_prior_from_the_sample_never_gives_a_certificate(tmp_path):
    model, posterior, data = fitted("diagonal")
    variances = random_variances(posterior, 0.01, 0.5)
    assert cp.certify(with_variances(posterior, variances), data, prior_data=None, draws=30).kl > 0
    invalid = with_variances(posterior, variances, random_variances(posterior, 1, 2))
    invalid.save(tmp_path / "p")
    disguised = [invalid.at(9), invalid.prior(), cp.load(tmp_path / "p", model)]
    for candidate in [invalid, *disguised, with_variances(invalid, variances)]:
        for prior_data in (None, torch.randn(5, 4)):
            with pytest.raises(ValueError, match="optimised on the sample"):
                cp.certify(candidate, data, prior_data=prior_data, data_free=True)
