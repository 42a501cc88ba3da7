import warnings

import pytest

from mercer import MercerWarning


@pytest.fixture(autouse=True)
def no_unexpected_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", MercerWarning)
        warnings.simplefilter("error", RuntimeWarning)
        yield
