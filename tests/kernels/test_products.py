import jax
import numpy as np
import pytest

from jaxlesion.kernels import products

ROWS_BY_COLUMNS = (((1,), (0,)), ((), ()))


@pytest.mark.skipif(not products.cpu_has_bfloat16(), reason="this CPU has no bfloat16 instructions")
@pytest.mark.parametrize("shape", [(96, 96, 96), (130, 384, 97)])
def test_narrow_products_and_their_gradients_only_round_their_operands(shape):
    rows, inner, columns = shape
    random = np.random.RandomState(0)
    x, weights, cotangent = (
        random.randn(*own).astype(np.float32) for own in ((rows, inner), (inner, columns), (rows, columns))
    )

    @jax.jit
    def all_three(x, weights, cotangent):
        with products.narrow_products(True):
            y, back = jax.vjp(lambda x, w: products.dot_general(x, w, ROWS_BY_COLUMNS), x, weights)
        return y, *back(cotangent)

    a, b, c = (own.astype(jax.numpy.bfloat16).astype(np.float64) for own in (x, weights, cotangent))
    for found, wanted in zip(all_three(x, weights, cotangent), (a @ b, c @ b.T, a.T @ c), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_products_are_exact_unless_asked():
    x = np.full((96, 96), 1 + 2**-12, np.float32)
    assert products.dot_general(x, np.eye(96, dtype=np.float32), ROWS_BY_COLUMNS).min() == 1 + 2**-12
