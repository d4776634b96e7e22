"""Starting `tightbox serve` as a user does."""

import os
import re
import subprocess
from contextlib import contextmanager


@contextmanager
def serving(executable, *options, **environment):
    """The process, and its address."""
    inherited = {name: value for name, value in os.environ.items() if not re.match("LABEL_STUDIO|TIGHTBOX_TOKEN", name)}
    command = [executable, "serve", "--port", "0", *map(str, options)]
    with subprocess.Popen(command, env=inherited | environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = []
            for line in process.stderr:
                lines.append(line)
                if address := re.match(r"Serving on (\S+)", line):
                    break
            else:
                raise AssertionError("".join(lines))
            yield process, address[1]
        finally:
            process.kill()
