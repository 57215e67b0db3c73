"""Runs Python 2 source, translated in memory, with the results of Python 2.7 and NumPy 1.16.

Translation:
importing.py       which files are translated, and the hooks that catch them
running.py         translates and runs a file, or the text of `python -c`
cells.py           the same for a notebook's cells, and IPython
syntax.py          Python 2's grammar to Python 3's tree, by fissix, with the user's line numbers
meaning.py         rewrites operators, subscripts, calls and loops as calls of operations.py

What translated code sees, as tables:
operations.py      all that meaning.py calls
operators.py       division, comparison and the other operators
methods.py         the methods that were removed or changed
calls.py           library functions whose arguments or results changed
built_ins.py       the built-in names
modules.py         Python 2's rules and names for importing

The old behaviour, by subject:
strings.py         strings that hold bytes
patterns.py        regular expressions
streams.py         files and pickles
printing.py        str, repr, formats and print
order.py           hashes, and the order of dictionaries and sets
arrays.py          NumPy 1's type promotion, indices and sizes
pictures.py        the defaults of Pillow and scikit-image
random_numbers.py  what `random` drew from a seed
"""
