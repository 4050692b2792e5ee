"""Datasets: DataFrames, Series, arrays and Arrow tables, which keep their types between tools.

Beside a value's JSON goes a list that has, for each dataset in it, its "path" there, its "kind",
and its contents in a format that holds only data: base64 in "data", or the name of a "file".
One that is too large for JSON also has a "preview", and leaves only an empty stand-in at its path.
"""
