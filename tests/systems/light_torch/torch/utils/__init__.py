import os
import sys

__path__ += [os.path.join(folder, "torch", "utils") for folder in sys.path]
