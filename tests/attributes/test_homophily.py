import pytest

from leakgauge import InputError
from leakgauge.attributes.methods.homophily import choose_rule, choose_stopping
from leakgauge.attributes.settings import InferSettings
from leakgauge.graph.network import GraphShape
from leakgauge.graph.propagation import HomophilyRule

# A star with 100 leaves.
STAR = GraphShape(101, 101, 100, 0, 0, max_degree=100, spectral_radius=10.0, chunk_rows=64)


@pytest.mark.parametrize(
    ("options", "strength", "clipped"),
    [
        ({}, 0.025, False),
        ({"homophily": "max-degree"}, 0.00495, False),
        ({"homophily": "average-degree"}, 0.2525, True),
        ({"as_published": True}, 0.2525, False),
        ({"homophily": 0.049}, 0.049, False),
        ({"homophily": 0.3, "clip": True}, 0.3, True),
    ],
)
def test_rules(options, strength, clipped):
    rule = choose_rule(InferSettings(attribute="a", **options), STAR)
    assert rule == HomophilyRule(pytest.approx(strength), clipped)


def test_a_diverging_number_is_refused_with_the_bound():
    with pytest.raises(InputError, match=r"Theorem 2 needs it below 0\.05 "):
        choose_rule(InferSettings(attribute="a", homophily=0.05), STAR)


def test_the_published_version_runs_ten_steps():
    stopping = choose_stopping(InferSettings(attribute="a", as_published=True))
    assert (stopping.max_steps, stopping.early) == (10, False)
