"""The `keras-rcnn-tx` command: argument parsing and printing."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from PIL import Image

from keras_rcnn_tx.cli.arguments import parser
from keras_rcnn_tx.console import say
from keras_rcnn_tx.runtime.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for a user's mistake, 130 for an interruption."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # whatever the locale
    if argv is None:  # The process is this command's own.
        # Pillow warns from half its limit on, which survey cameras pass.
        warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    arguments = parser(owns_process=argv is None).parse_args(argv)
    try:
        return arguments.run(arguments) or 0
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        say(f"keras-rcnn-tx: error: {error}")
        return 2
    except KeyboardInterrupt:
        say("Interrupted.")
        return 130
