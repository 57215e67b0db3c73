"""What the commands set up so that old scripts and Python layers run unedited.

setup.py        the choices, and how a worker process gets them too
on_import.py    repairs a module when the script imports it
numpy_names.py  the names that NumPy has removed
python2/        runs Python 2 source
"""
