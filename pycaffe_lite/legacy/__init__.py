"""What the commands set up so that old scripts and Python layers run unedited.

setup.py        the choices, and how they reach workers and child processes
startup/        what child processes find first on PATH and PYTHONPATH
on_import.py    repairs a module when the script imports it
numpy_names.py  the names that NumPy has removed
libraries/      what SciPy, Pillow and scikit-image have removed, and Faster R-CNN's extensions
notebook.py     runs a notebook's cells
root.py         what `import caffe` finds in a folder of `make-root`
hints.py        what to try when a script fails
python2/        runs Python 2 source
"""
