"""Small helpers that both halves use."""

import os

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
"""Where p2pmr's own source lies."""
