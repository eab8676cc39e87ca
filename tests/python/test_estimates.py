"""What `estimated_seconds` knows of host memory. The simulated GPU's host has typical rates."""

import numpy as np

import einfold

OPTIONS = {"devices": "sim", "device_memory": "64MiB", "threads": 2}
SHAPE = (4200, 4200)


def estimate_in(report):
    stages = sum(stage["estimated_seconds"] for stage in report["stages"])
    assert np.isclose(stages, report["estimated_seconds"])
    return stages


def forecast(**options):
    return estimate_in(einfold.plan("ij->ij", SHAPE, **(OPTIONS | options)).report)


def test_new_pages_cost_more_than_used_ones():
    operand, out = np.zeros(SHAPE), np.empty(SHAPE)
    estimates = []
    for _ in range(2):
        einfold.einsum("ij->ij", operand, out=out, **OPTIONS)
        estimates.append(estimate_in(einfold.last_report()))
    new, used = estimates
    assert new == forecast()
    assert 1.5 * used < new < 3 * used


def test_pageable_memory_streams_at_the_speed_of_the_threads():
    assert forecast(threads=1) > 3 * forecast(threads=4)
