"""A camera at 25 Hz, in which every frame does the same work and some meet a fault. Usage: camera.py FAULT…

Each fault comes in three frames. It runs on a thread of its own, with any CPython from 3.8 on.
"""

import ctypes
import gc
import json
import sys
import threading
import time

PERIOD_S, FAULT_S, FRAMES_BETWEEN_FAULTS = 0.04, 0.08, 25
PASSWORD = "correct-horse-battery"

gpu = ctypes.CDLL("./libgpu.so")
asked, locked = threading.Semaphore(0), threading.Semaphore(0)
map_lock, plan_asked = threading.Lock(), threading.Event()
kept = [[] for _ in range(3_000_000 * ("garbage" in sys.argv))]


def preprocess() -> None:
    end_s = time.thread_time() + 0.008
    while time.thread_time() < end_s:
        sum(range(1000))


def flush_detections(secret: str) -> None:
    # Reading the thread's clock lets Linux switch to a sampler that waits for the same core, which then finds the
    # thread at that line. So each pass is long enough for several samples.
    end_s = time.thread_time() + FAULT_S
    while time.thread_time() < end_s:
        json.dumps([{"box": [1.5] * 4, "key": secret}] * 10_000)  # The busy line.


def größe_lesen() -> None:
    time.sleep(FAULT_S)  # The sleeping line.


def publish() -> None:
    with map_lock:
        pass


def descend(depth: int) -> None:
    return descend(depth - 1) if depth else flush_detections("")


def mapper() -> None:
    while asked.acquire():
        with map_lock:
            locked.release()
            time.sleep(FAULT_S)


def plan_route() -> None:
    """A library that keeps the GIL while it works."""
    ctypes.PyDLL("./libstripped.so").stripped_entry(ctypes.c_long(int((time.monotonic() + FAULT_S) * 1e6)))


def planner() -> None:
    while plan_asked.wait():
        plan_asked.clear()
        plan_route()


def step(fault: str) -> None:
    gpu.gpu_run(0)
    if fault == "gil":
        plan_asked.set()
        time.sleep(0.002)
    preprocess()
    if fault == "busy":
        flush_detections(PASSWORD)
    elif fault == "sleep":
        größe_lesen()
    elif fault == "deep":
        descend(900)
    elif fault == "garbage":
        gc.collect()
    elif fault == "lock":
        asked.release()
        locked.acquire()
    publish()
    gpu.gpu_run(1)


def camera(faults: list) -> None:
    gpu.gpu_start()
    step("")
    start_s = time.monotonic()
    for frame in range(1, (3 * len(faults) + 2) * FRAMES_BETWEEN_FAULTS):
        turn, is_due = frame // FRAMES_BETWEEN_FAULTS - 1, frame % FRAMES_BETWEEN_FAULTS == 12
        step(faults[turn % len(faults)] if is_due and 0 <= turn < 3 * len(faults) else "")
        time.sleep(PERIOD_S - (time.monotonic() - start_s) % PERIOD_S)


gc.disable()
for helper in (mapper, planner):
    threading.Thread(target=helper, daemon=True).start()
threading.Thread(target=camera, args=(sys.argv[1:],)).start()
