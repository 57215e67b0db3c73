"""Runs Python 2 source, translated in memory.

importing.py   which files are translated, and the import hook
syntax.py      Python 2's grammar to Python 3's tree, by fissix, with the user's line numbers
meaning.py     rewrites the expressions whose meaning changed, as calls of operations.py
built_ins.py   the built-in names that translated code sees
modules.py     Python 2's rules and names for importing
streams.py     files, where Python 2 had one type for text and bytes
"""
