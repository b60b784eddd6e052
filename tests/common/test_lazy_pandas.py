import subprocess
import sys

import pytest

START = """
import sys
from p2pmr.common import lazy_pandas
lazy_pandas.install()
import pyarrow as pa
table = pa.table({"n": [1, None]})
assert "pandas" not in sys.modules
"""


@pytest.mark.parametrize(
    "use",
    [
        "assert table.to_pandas().shape == (2, 1)",
        "import pandas; assert pa.array(pandas.Series([1.0, None])).null_count == 1",
    ],
)
def test_arrow_imports_no_pandas_until_something_uses_it(use):
    subprocess.run([sys.executable, "-c", START + use], check=True)
