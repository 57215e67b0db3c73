"""`exec`: runs a script that was written for pycaffe."""

from __future__ import annotations

import argparse
import os
import runpy
import sys

from pycaffe_lite import logs


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs=argparse.PARSER, metavar="SCRIPT")


def execute(options: argparse.Namespace) -> None:
    """Run a Python script, unedited, with `import caffe` giving this library."""
    script = options.words[0]
    if not os.path.isfile(script):
        raise SystemExit(f"pycaffe-lite: error: {script}: No such file")
    logs.init_log()  # pycaffe showed its log unless GLOG_minloglevel said otherwise
    sys.argv, sys.path[0] = options.words, os.path.dirname(os.path.realpath(script))
    runpy.run_path(script, run_name="__main__")
