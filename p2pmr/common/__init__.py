"""Small helpers that both halves use."""

import os

VERSION = "0.2.0"
"""The version that this process runs. The package's metadata may be newer, after an upgrade on disk."""
PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
"""Where p2pmr's own source lies."""
