import pytest
import torch

from prefixlab.engine.fast.amd_matmul import FEW_ROWS, speed_up_few_rows


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="the repair is for MKL")
@pytest.mark.parametrize("shape", [(1, 1, 24), (24,), (1, 0, 24), (1, 3, 24), (1, FEW_ROWS + 1, 24)])
@pytest.mark.parametrize(("width", "bias"), [(64, False), (50, True), (7, True)])
def test_products_equal_the_plain_ones(monkeypatch, shape, width, bias):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "AMD EPYC"})
    layer, inputs = torch.nn.Linear(24, width, bias), torch.randn(*shape, 2)[..., 0]
    with torch.no_grad():
        expected = layer(inputs)
        speed_up_few_rows(layer)
        assert type(layer) is not torch.nn.Linear
        torch.testing.assert_close(layer(inputs), expected)
