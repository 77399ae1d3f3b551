"""A seed gives the same draw whichever eigenvectors describe the covariance."""

import torch

from coldpac_utils.predictives.layer_noise import layer_noise
from coldpac_utils.weights.eigenbasis import eigenbasis
from coldpac_utils.weights.gaussian import Block


def test_a_dense_layers_noise_is_the_symmetric_root_times_a_normal():
    generator = torch.Generator().manual_seed(0)
    outputs, inputs, x = (
        torch.randn(shape, generator=generator, dtype=torch.float64)
        for shape in [(4, 2), (5, 3), (5,)]
    )
    # Both factors have a null space of two dimensions, where any basis is an eigenbasis.
    factors = outputs @ outputs.T, inputs @ inputs.T
    (rows, left), (columns, right) = (eigenbasis(factor, x) for factor in factors)
    block = Block(("w",), (4, 5), rows.outer(columns), torch.tensor(0.5).double(), left, right)
    found = layer_noise(block, block.deviation(3.0, x), x[None, None], generator.manual_seed(1))

    precision = 3.0 * torch.kron(*factors) + torch.eye(20) / 0.5
    jacobian = torch.kron(torch.eye(4).double(), x[None])
    values, vectors = torch.linalg.eigh(jacobian @ precision.inverse() @ jacobian.T)
    normal = torch.randn(4, generator=generator.manual_seed(1), dtype=torch.float64)
    assert torch.allclose(found[0, 0], vectors * values.sqrt() @ vectors.T @ normal)


def test_a_matrix_on_which_torch_does_not_converge_still_gets_its_basis(monkeypatch):
    def failing(matrix):
        raise torch.linalg.LinAlgError

    monkeypatch.setattr(torch.linalg, "eigh", failing)
    rows = torch.randn(3, 8, generator=torch.Generator().manual_seed(0)).double().relu()
    values, vectors = eigenbasis(rows.T @ rows, rows)
    torch.testing.assert_close(vectors * values @ vectors.T, rows.T @ rows)
