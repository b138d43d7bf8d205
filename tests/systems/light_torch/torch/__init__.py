"""As much of torch as its real cpp_extension.py needs, so that the file from Linux's wheel runs under Wine."""

import _winapi
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

# The submodules that are not here come from the real torch, which is later in the path.
__path__ += [os.path.join(folder, "torch") for folder in sys.path]

from . import version

__version__ = version.__version__
cuda = SimpleNamespace(_is_compiled=lambda: True, is_available=lambda: True)
xpu = SimpleNamespace(_is_compiled=lambda: False)
backends = SimpleNamespace(mps=SimpleNamespace(is_built=lambda: False))
# The stand-in's libraries cannot be loaded.
ops = SimpleNamespace(load_library=os.stat)


def check_output(command, real=subprocess.check_output, **options):
    """Wine 8's `where` prints nothing. This gives the first line of Windows' own."""
    if command[0] == "where":
        return f"{shutil.which(command[1] + '.exe')}\r\n".encode("oem")
    return real(command, **options)


subprocess.check_output = check_output
# Wine 8 lacks this call, and without it shutil copies in another way.
del _winapi.CopyFile2
