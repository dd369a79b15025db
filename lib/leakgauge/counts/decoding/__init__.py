"""Decoders, which find bits from noisy counts. The jobs `recover` and `reconstruct` share them.

`decoders.py` defines and runs them, on the types in `problem.py`. The other files hold their
mathematics: `certainty.py` for what counts prove, `beliefs.py` and `dense.py` for `bayes` on sparse
and on dense designs, `rates.py` for audiences whose rates differ, `audiences.py` for attacks that
average those rates, and `related.py` for finding audiences whose counts are worth comparing.

Only their names are here, so that `--help` need not load any of that.
"""

MAX_ITERATIONS = 500  # the default of --max-sweeps

# Each meaning completes a sentence that starts with the decoder's name.
DECODERS = {
    "bounds": "deduces only what the counts prove",
    "box": "finds the numbers between 0 and 1 that fit the counts best",
    "bayes": "works out each person's probability, allowing for groups that differ",
}
BLOCK_DECODERS = ("bounds", "bayes")  # which `recover` can also spread over many tasks
