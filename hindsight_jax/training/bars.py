"""Progress bars on standard error."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(total: int, shown: bool, **options: Any) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 15  # a log file wants few lines
    return tqdm(total=total, disable=not shown, mininterval=interval, maxinterval=60, **options)
