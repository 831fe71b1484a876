"""Runs for the gate: equal ones are made by naming a program several times."""

import time

from parts import Json, classifier, delayed, free, products, program, truth


@program
def launch_bound() -> Json:
    return truth(free(classifier("resnet18"), 1000))


@program
def gpu_bound() -> Json:
    return truth(free(products(25), 600))


@program
def gpu_bound_tiring() -> Json:
    """Its last quarter has three times the work."""
    usual, heavy = products(25), products(75)
    return truth(free(lambda index: (usual if index < 450 else heavy)(index), 600))


@program
def gpu_bound_hitching() -> Json:
    return truth(free(delayed(products(25), dict.fromkeys(range(60, 600, 80), 0.3)), 600), slow_frame=1)


@program
def gpu_bound_crashing() -> Json:
    free(products(25), 550)
    time.sleep(0.3)
    raise RuntimeError("planted")
