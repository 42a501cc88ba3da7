import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    rows = 120
    data = pd.DataFrame(
        {
            "a": rng.normal(size=rows),
            "b": rng.uniform(1, 3, rows),
            "soil": rng.choice(["clay", "loam", "sand"], rows),
            "size": rng.integers(1, 6, rows),
        }
    )
    return data.assign(y=1 + 2 * data.a - data.b + (data.soil == "loam") + data.b * rng.normal(size=rows))
