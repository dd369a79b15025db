"""Reading and checking input tables. Start at `reader.py`.

A format (`text`, `parquet`, `frames`, `workbooks`, `statistical`, `matrix_market`) only gives rows,
as `table.TablePart`s. All else is shared: `files` lists the files and tells their format, `layout`
finds the header, `columns` picks the wanted columns, and `table` unites the parts and has `checks`
test every row. `schema` says what each table holds, `options` how a user may describe their files,
and `numbers` what counts as a number.

Input that is surely wrong is refused. Input that may have been misread gets a doubt, which keeps an
audit from passing. No row is left out without a caveat that counts it (see `odd_lines`).
"""
