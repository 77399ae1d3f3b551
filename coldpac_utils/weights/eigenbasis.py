"""The basis in which a curvature matrix is diagonal."""

import scipy.linalg
import torch
from torch import Tensor


def eigenbasis(matrix: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues (float64, CPU) and eigenvectors (as `like`) of a curvature matrix.

    The signs of the vectors are arbitrary, and so is the basis among equal eigenvalues. Rounding
    changes both. To get the same draw on every machine, rotate the noise into the basis first.
    """
    matrix = matrix.detach() if matrix.is_cuda else matrix.detach().cpu()
    try:
        values, vectors = torch.linalg.eigh(matrix.double())
    except torch.linalg.LinAlgError:
        # Divide and conquer can fail on the many zeros that dead units leave. QR iteration copes.
        found = scipy.linalg.eigh(matrix.cpu().double().numpy(), driver="ev")
        values, vectors = map(torch.from_numpy, found)
    # Dead units leave entries far below rounding. Zero them: subnormal products slow a CPU down.
    vectors.masked_fill_(vectors.abs() < torch.finfo(like.dtype).eps ** 2, 0)
    return values.clamp_min(0).cpu(), vectors.to(like).contiguous()
