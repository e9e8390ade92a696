"""A helper process of `prepare`."""

import json
import sys

from megastyle.preparing.options import Options
from megastyle.preparing.preparation import Preparation

Preparation(Options(**json.load(sys.stdin))).help()
