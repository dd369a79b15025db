"""Local recoding, which generalises each class only as far as its own rows need.

`blocks.py` splits a table into blocks of similar rows, by the plan of `splits.py`. `one_block.py`
recodes each block on arrays alone, in the terms of `problem.py`. It calls `forming.py`, which in
each round finds possible classes (`candidates.py`) and chooses among them (`prices.py`).
"""
