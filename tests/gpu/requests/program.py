"""Runs one of this folder's programs, and prints the right answer as JSON. Usage: program.py NAME [LOCK]"""

import fcntl
import importlib
import json
import os
import sys

import torch
from parts import PROGRAMS

for module in ["models", "others"]:
    importlib.import_module(module)

# The lock lets the next program import its libraries while this one has the GPU.
fcntl.flock(os.open(sys.argv[2] if len(sys.argv) > 2 else os.devnull, os.O_CREAT), fcntl.LOCK_EX)
torch.set_grad_enabled(False)
# cuDNN's attention plans anew for each length, which takes far longer than a step.
torch.backends.cuda.enable_cudnn_sdp(False)
print(json.dumps(PROGRAMS[sys.argv[1]]()), flush=True)
