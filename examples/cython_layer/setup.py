"""Build with `python setup.py build_ext --inplace`. No include path or link flag is needed."""

from Cython.Build import cythonize
from setuptools import setup

setup(name="same_convolution", ext_modules=cythonize("same_convolution.pyx"))
