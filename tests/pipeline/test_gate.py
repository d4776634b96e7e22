"""The gate's rule, on posteriors small enough to work out by hand."""

from dataclasses import replace

import numpy as np
import pytest

from runtime.geometry import iou
from runtime.pipeline.gate import apply_gate
from runtime.pipeline.posterior import Posterior

GIVEN, HALF = [0.0, 0, 10, 10], [0.0, 0, 10, 5]


def posterior(exact, sample=HALF):
    """The box is exact with this probability, and otherwise its object is `sample`."""
    return Posterior(np.array([GIVEN]), np.array([exact]), np.array([[sample]]), np.ones((1, 1)))


# Moving to HALF gains 0.5 if the box is off and loses 0.5 if it is exact. Caution counts that loss several times.
@pytest.mark.parametrize(
    ("exact", "caution", "min_gain", "moves"),
    [
        (0.49, 1, 0, True),
        (0.51, 1, 0, False),
        (0.19, 4, 0, True),
        (0.21, 4, 0, False),
        (0.1, 4, 0.24, True),
        (0.1, 4, 0.26, False),
    ],
)
def test_a_box_moves_if_the_gain_outweighs_the_harm(refiner, exact, caution, min_gain, moves):
    settings = replace(refiner.bundle.closeup, caution=caution, spoil_cost=0, min_gain=min_gain)
    np.testing.assert_allclose(apply_gate(posterior(exact), settings, None), [HALF if moves else GIVEN])


@pytest.mark.parametrize(("exact", "iterations", "expected"), [(0.99, 1, HALF), (0.0, 0, GIVEN)])
def test_forced_iterations_turn_the_gate_off(refiner, exact, iterations, expected):
    np.testing.assert_allclose(apply_gate(posterior(exact), refiner.bundle.closeup, iterations), [expected])


def test_a_box_never_moves_to_one_with_no_area(refiner):
    assert apply_gate(posterior(0.0, [0.0, 0, 10, 0]), refiner.bundle.closeup, 1).tolist() == [GIVEN]


def test_ruling_samples_out_shifts_their_weight_to_the_rest():
    three = Posterior(
        np.array([GIVEN] * 2), np.full(2, 0.2), np.array([[HALF] * 3] * 2), np.array([[0.5, 0.3, 0.2]] * 2)
    )
    found = three.conditioned(np.array([[False, True, True], [False, False, False]]))
    np.testing.assert_allclose(found.exact, [0.2 / (0.2 + 0.8 * 0.5), 1])
    np.testing.assert_allclose(found.weights[0], [0, 0.6, 0.4])


@pytest.mark.parametrize(("exact", "bottom"), [(0.05, 5), (0.3, 9.05), (0.6, 10)])
def test_a_box_that_may_be_exact_takes_only_a_short_step(refiner, exact, bottom):
    settings = replace(refiner.bundle.closeup, caution=1, spoil_cost=1, min_gain=0)
    np.testing.assert_allclose(apply_gate(posterior(exact), settings, None), [[0, 0, 10, bottom]])


def test_a_short_step_never_spoils_an_exact_box(refiner):
    rng, given = np.random.default_rng(0), np.tile(GIVEN, (2000, 1))
    samples = given + rng.uniform(-1, 1, given.shape) * rng.choice([0.5, 4.9], (2000, 1)) * rng.integers(
        2, size=(2000, 4)
    )
    settings = replace(refiner.bundle.closeup, caution=1, spoil_cost=100, min_gain=0)
    moved = apply_gate(Posterior(given, np.full(2000, 0.1), samples[:, None], np.ones((2000, 1))), settings, None)
    assert iou(moved, given).min() > 0.9
    assert (iou(moved, samples) > iou(given, samples)).mean() > 0.9
