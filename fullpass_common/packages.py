"""The packages that fullpass installs."""

import os

NAMES = ("etl", "fullpass", "fullpass_common", "runners", "trainer", "transforms")
FOLDER = os.path.dirname(os.path.dirname(__file__))
"""In which they all lie."""
