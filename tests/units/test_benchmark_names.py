import importlib
import inspect

import pytest
from benchmark import TABLES


@pytest.mark.parametrize("name", TABLES)
def test_each_benchmark_that_the_command_offers_can_be_called(name):
    assert list(inspect.signature(importlib.import_module(f"benchmarks.{name}").main).parameters) == ["only"]
