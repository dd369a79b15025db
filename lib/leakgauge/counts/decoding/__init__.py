"""Decoders, which find bits from noisy counts. The jobs `recover` and `reconstruct` share them.

`decoders.py` defines and runs them, on the types in `problem.py`. The other files hold their
mathematics: `certainty.py` for what counts prove, `beliefs.py` and `dense.py` for `bayes` on sparse
and on dense designs, `rates.py` for audiences whose rates differ, `audiences.py` for attacks that
average those rates, and `related.py` for finding audiences whose counts are worth comparing.

The table here names functions by text, so that `--help` need not load any of that.
"""

from dataclasses import dataclass

MAX_ITERATIONS = 500  # the default of --max-sweeps


@dataclass(frozen=True)
class Decoder:
    function: str  # in `decoders.py`
    meaning: str  # completes a sentence that starts with the decoder's name
    runs_in_blocks: bool = False  # whether `recover` can also spread it over many tasks


DECODERS = {
    "bounds": Decoder("guess_nothing", "deduces only what the counts prove", runs_in_blocks=True),
    "box": Decoder("fit_in_box", "finds the numbers between 0 and 1 that fit the counts best"),
    "bayes": Decoder(
        "find_posterior",
        "works out each person's probability, allowing for groups that differ",
        runs_in_blocks=True,
    ),
}
