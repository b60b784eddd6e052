import pytest

import p2pmr


def test_a_class_from_python_fails_with_its_source_line():
    class Inverse(p2pmr.Job):
        def mapper(self, _, number):
            yield number, 1 / number

    with pytest.raises(p2pmr.JobFailed, match=r"test_tracebacks.py.*\n +yield number, 1 / number"):
        p2pmr.run_job(Inverse, items=[0], output="out", attempts=1)
