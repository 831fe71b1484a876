#!/bin/sh
# Runs both as children of one process, so that a recording made by record.py lists both. Only the victim is traced.
apps=$(dirname "$0")/apps.py
env -u CUDA_INJECTION64_PATH -u NVTX_INJECTION64_PATH python3 "$apps" bully &
python3 "$apps" victim
wait
