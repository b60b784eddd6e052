from jobs.conftest import workplace  # noqa: F401
