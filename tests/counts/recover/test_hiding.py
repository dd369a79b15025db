"""The counts that a large log hides, beside a search for other bits that give the same release."""

import numpy as np
import pytest

import leaky_releases as generated
from leakgauge.counts.recover import hiding, log
from leakgauge.counts.recover.releases import send_bits
from leakgauge.counts.settings import RecoverSettings
from leakgauge.engines.task import TaskEngine
from leakgauge.runs.workspace import Workspace
from push_logs import MemoryFolder, saved


@pytest.mark.parametrize("seed", range(3))
def test_one_other_bit_would_change_any_hidden_count_and_no_published_one(seed, monkeypatch):
    monkeypatch.setattr(hiding, "MAX_DRIVER_ARTICLES", 0)
    monkeypatch.setattr(log, "PUSHES_PER_BLOCK", 1_000)
    random, users = np.random.default_rng(seed), np.arange(2_000)
    members, bits = np.zeros((200, 2_000), int), random.random(2_000) < 0.2
    members[users // 20, users] = members[100 + random.permutation(users) // 20, users] = 1
    articles, audiences = np.nonzero(members)
    tables = generated.log_of(1_000 + articles, audiences, bits)  # whose names sort as numbers

    def hidden(blocks):
        engine, settings = TaskEngine(Workspace(MemoryFolder())), RecoverSettings(engine=blocks)
        read, truth = log.read_log(engine, [saved(*each) for each in tables.items()], settings)
        return hiding.articles_to_hide(engine, read, send_bits(engine, truth), 3)

    counts, is_hidden = members @ bits, hidden("tiled")
    assert list(is_hidden) == list(hidden("task"))
    is_small = (counts > 0) & (counts < 3)
    assert is_hidden[is_small].all()
    assert not is_hidden[counts == 0].any()
    assert is_hidden.sum() < 1.5 * is_small.sum()
    may_rise = ~bits & ~members[~is_hidden].any(axis=0)
    assert members[is_hidden][:, may_rise].any(axis=1).all()
