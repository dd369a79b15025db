import numpy as np
import pytest
from scipy import stats

from leakgauge.microdata.reidentify.keys import rough_unique_shares
from leakgauge.microdata.reidentify.population import PitmanModel, zayatz


def draw_classes(people, theta, alpha, random):
    """Each person's class, by the Chinese restaurant process."""
    classes, joined = [], []
    count = 0
    for person in range(people):
        draw = random.random() * (theta + person)
        if draw < theta + alpha * count:
            classes.append(count)
            count += 1
        else:  # a class in proportion to its size less alpha
            is_first = draw < theta + count
            classes.append(
                random.integers(count) if is_first else joined[random.integers(len(joined))]
            )
            joined.append(classes[-1])
    return np.array(classes)


def sizes_of(classes):
    return dict(zip(*np.unique(np.bincount(classes), return_counts=True), strict=True))


def test_pitman_recovers_a_generated_population_from_a_tenth_of_it():
    population = draw_classes(100_000, 300, 0.6, np.random.default_rng(0))
    sample = population[:10_000]
    model = PitmanModel.fit(sizes_of(sample))
    assert (model.theta, model.alpha) == pytest.approx((300, 0.6), rel=0.2)
    assert model.unique_share(100_000) == pytest.approx(sizes_of(population)[1] / 100_000, rel=0.1)
    here, everywhere = np.bincount(sample), np.bincount(population)[: sample.max() + 1]
    expected = [np.mean(1 / everywhere[here == size]) for size in (1, 2, 3)]
    assert model.match_chances([1, 2, 3], 10_000, 100_000) == pytest.approx(expected, rel=0.1)


def test_pitman_is_the_exact_expectation_where_theta_nears_the_population():
    random = np.random.default_rng(0)
    shares = [sizes_of(draw_classes(2_000, 600, 0.2, random))[1] / 2_000 for _ in range(20)]
    assert PitmanModel(600, 0.2).unique_share(2_000) == pytest.approx(np.mean(shares), rel=0.02)


@pytest.mark.parametrize("population", [29, 30, 200, 3_000_000_000])
def test_zayatz_equals_its_definition(population):
    sizes = {1: 10, 2: 5, 9: 1}
    chances = {
        size: count * stats.hypergeom.pmf(1, population, size, 29) for size, count in sizes.items()
    }
    assert zayatz(sizes, population) == pytest.approx(
        chances[1] / sum(chances.values()) * 10 / 29, rel=1e-4
    )


@pytest.mark.parametrize(
    "sizes", [{1: 1, 70_000: 1}, {1: 10**7, 2: 1}, {1: 1, 2: 1}, {1: 3, 50: 900}]
)
def test_extreme_tables_give_finite_figures(sizes):
    model, rows = PitmanModel.fit(sizes), sum(size * count for size, count in sizes.items())
    figures = [
        model.unique_share(3e9),
        zayatz(sizes, 3e9),
        *model.match_chances(list(sizes), rows, 3e9),
    ]
    assert all(0 <= figure <= 1.001 for figure in figures)


def test_the_rough_estimate_is_the_birthday_calculation():
    assert rough_unique_shares(23, [365], [1 / 365]) == pytest.approx([(364 / 365) ** 22] * 2)
