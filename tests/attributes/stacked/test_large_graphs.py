"""The shortcuts that only a large graph takes, with the limits lowered to suit a small one."""

import numpy as np
import pandas as pd
import pytest

from leakgauge.attributes import labels
from leakgauge.attributes.stacked import content, evidence, extending, fitting

USERS = 12_000


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(evidence, "SHARED_PASS_CELLS", 0)
    monkeypatch.setattr(labels, "SAMPLED_USERS", 1_500)
    monkeypatch.setattr(content, "HELD_OUT_USERS", 300)
    for module in (fitting, extending):
        monkeypatch.setattr(module, "UNLABELLED_EXAMPLES", 100)


def graph(leak):
    """A quarter of the users disclose. The secret shows in friendships, a column, or nowhere."""
    random = np.random.default_rng(0)
    secret, (src, dst) = random.integers(2, size=USERS), random.integers(USERS, size=(2, 30_000))
    is_kept = (secret[src] == secret[dst]) | (leak != "friends")
    names, known = random.permutation(USERS), np.arange(USERS // 4)
    device = secret if leak == "column" else random.integers(2, size=USERS)
    likes = {"user": names, "item": random.integers(50, size=USERS), "device": device}
    return {
        "edges": pd.DataFrame({"src": names[src[is_kept]], "dst": names[dst[is_kept]]}),
        "behaviors": pd.DataFrame(likes),
        "attributes": pd.DataFrame(
            {
                "user": names[known],
                "attribute": "secret",
                "value": np.array(["a", "b"])[secret[known]],
            }
        ),
    }


@pytest.mark.parametrize(("leak", "due"), [("friends", "fail"), ("column", "fail"), (None, "pass")])
def test_a_summary_alone_has_the_same_risk_and_about_the_same_counts(gate, leak, due):
    (verdict, full), (same, brief) = (
        gate(graph(leak), summary_only=only) for only in (False, True)
    )
    assert verdict == same == due
    assert brief.risk.estimate == pytest.approx(full.risk.estimate, abs=1e-3)
    assert brief.methods["stacked"].top_k == full.methods["stacked"].top_k
    predicted = brief.counts["predicted_users"], full.counts["predicted_users"]
    assert predicted[0] != predicted[1] == pytest.approx(predicted[0], rel=0.1)
