import numpy as np
import pytest
from made_results import made_results

from fedsweep.sweeps.report.phases import fit_phases
from fedsweep.sweeps.report.summary import summarize


def fits_of(loss, **changes):
    results = made_results(loss, **{"stepsizes": [0.1], "local_steps": [1, 2, 5, 10, 20]} | changes)
    return fit_phases(summarize(results), results.axes)


def two_phases(run, rounds):
    """1/loss gains 0.1 a round up to round 100, a loss of 1/11, and then 0.1 a step."""
    return 1 / (1 + 0.1 * np.minimum(rounds, 100) + 0.1 * run.local_steps * np.maximum(rounds - 100, 0))


def noise(run, rounds, draw):
    return np.exp(0.05 * np.random.default_rng([draw, run.seed, run.local_steps]).normal(size=len(rounds)))


def test_two_phases_meet_within_a_band_of_the_true_change():
    (fit,) = fits_of(two_phases)
    first, second = fit.phases
    assert (first.follows, second.follows) == ("rounds", "steps")
    assert (first.exponent, second.exponent) == pytest.approx((0, 1), abs=0.1)
    band = np.log(fit.levels[0] / fit.levels[1])
    assert np.log([first.end, second.start]) == pytest.approx(np.log(1 / 11), abs=band)
    assert fit.verdict.startswith("Two phases")


@pytest.mark.parametrize("draw", range(5))
def test_two_phases_show_through_noise(draw):
    (fit,) = fits_of(lambda run, rounds: two_phases(run, rounds) * noise(run, rounds, draw))
    assert [phase.follows for phase in fit.phases] == ["rounds", "steps"]


@pytest.mark.parametrize(("power", "follows"), [(0, "rounds"), (1, "steps")])
@pytest.mark.parametrize(
    ("shape", "least_loss"),
    [
        (lambda time: 1 / (1 + time / 10), None),
        (lambda time: np.exp(-time / 100), None),
        (lambda time: np.maximum(1 - time / 900, 0), None),
        (lambda time: np.exp(-time / 300) - 1, -1),
        (lambda time: np.exp(-time / 300) - 1, None),
    ],
    ids=["inverse", "exponential", "reaching zero", "negative", "negative with no known optimum"],
)
def test_one_phase(power, follows, shape, least_loss):
    (fit,) = fits_of(lambda run, rounds: shape(rounds * run.local_steps**power), least_loss=least_loss)
    (phase,) = fit.phases
    assert (phase.follows, phase.exponent) == (follows, pytest.approx(power, abs=0.03))
    assert fit.verdict.startswith("One phase")


def test_a_power_between_the_two_is_no_phase():
    (fit,) = fits_of(lambda run, rounds: 1 / (1 + rounds * run.local_steps**0.5))
    assert fit.phases == []
    assert fit.exponents == pytest.approx(0.5, abs=0.05)
    assert fit.verdict.startswith("No phases") and "exponent 0.50" in fit.verdict


def test_speeds_that_rise_and_fall_with_k_do_not_pass_for_following_rounds():
    speeds = {1: 1, 4: 10, 16: 1}
    (fit,) = fits_of(lambda run, rounds: 1 / (1 + rounds * speeds[run.local_steps]), local_steps=list(speeds))
    assert fit.phases == []


def test_the_phases_in_the_other_order_are_not_called_the_two_phases():
    def loss(run, rounds):
        steps = rounds * run.local_steps
        return 1 / (1 + 0.1 * np.minimum(steps, 100) + 0.1 * np.maximum(rounds - 100 / run.local_steps, 0))

    (fit,) = fits_of(loss, local_steps=[1, 2, 4])
    assert [phase.follows for phase in fit.phases] == ["steps", "rounds"]
    assert fit.verdict.startswith("Not the two phases")


@pytest.mark.parametrize("draw", range(5))
def test_noise_alone_shows_no_phases(draw):
    (fit,) = fits_of(lambda run, rounds: np.where(rounds > 0, noise(run, rounds, draw), 2))
    assert fit.phases == []


def test_a_single_k_cannot_be_fitted():
    (fit,) = fits_of(two_phases, local_steps=[5])
    assert fit.phases == [] and "needs two values of K" in fit.verdict


def test_each_value_of_another_axis_has_its_own_fit():
    fits = fits_of(
        lambda run, rounds: 1 / (1 + rounds * (run.local_steps if run.partition == "even" else 1)),
        partition=["even", "single"],
    )
    assert {fit.name: fit.phases[0].follows for fit in fits} == {"even": "steps", "single": "rounds"}
