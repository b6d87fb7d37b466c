import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

# Triton reads this when it is first imported, and importing any transformers model imports it.
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_configure(config):
    is_bare = config.args_source != pytest.Config.ArgsSource.ARGS
    if is_bare and not (config.option.markexpr or config.option.keyword):
        config.option.markexpr = "not slow"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def shared():
    """Public traces and their reference results, kept beside the checkout because they are not ours."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "traces").is_dir():
        pytest.skip("the public traces are not beside this checkout")
    return folder


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def triton_device(request):
    if request.param == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("Triton runs on the GPU here, not in its interpreter")
    return request.param
