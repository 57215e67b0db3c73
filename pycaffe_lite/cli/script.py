"""`exec`: runs a script that was written for pycaffe, or for OpenCV 4."""

from __future__ import annotations

import argparse
import importlib.util
import os
import runpy
import sys
import traceback

from pycaffe_lite import logs
from pycaffe_lite.cli import glog
from pycaffe_lite.legacy.setup import Setup

PYTHON2_NAMES = {"xrange", "unicode", "basestring", "raw_input", "long", "execfile", "reload"}
PYTHON2_NAMES |= {"cPickle", "cStringIO", "StringIO", "ConfigParser", "Queue", "urllib2"}
PYTHON2_NAMES |= {"iteritems", "itervalues", "iterkeys", "has_key"}
OF_WHAT_IS_NOT_TRANSLATED = AttributeError, ImportError, NameError, OverflowError, TypeError


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="SCRIPT names a module, as in python -m"
    )
    parser.add_argument("words", nargs=argparse.PARSER, metavar="SCRIPT")


def setup_for(options: argparse.Namespace) -> Setup:
    target = options.words[0]
    if options.is_module:
        return Setup(is_script=True, python2=options.python2, package=target.partition(".")[0])
    return Setup(is_script=True, python2=options.python2, script=os.path.abspath(target))


def execute(options: argparse.Namespace) -> int:
    """Run a Python script, unedited, with `import caffe` and cv2.dnn's Caffe calls working."""
    logs.init_log()  # pycaffe showed its log unless GLOG_minloglevel said otherwise
    glog.log_to_folder(os.environ.get("GLOG_log_dir"))  # noqa: SIM112
    sys.argv = options.words
    try:
        _run_module(options.words[0]) if options.is_module else _run_file(options)
    except Exception as error:
        if not (hint := _hint(error, options.python2)):
            raise
        traceback.print_exc()
        print(f"pycaffe-lite: {hint}", file=sys.stderr)
        return 1
    return 0


def _hint(error: Exception, python2: bool) -> str | None:
    if python2 and isinstance(error, OF_WHAT_IS_NOT_TRANSLATED):
        return "if Python 2 ran this, it is beyond --python2; docs/python2.md says what is covered"
    if isinstance(error, SyntaxError) or getattr(error, "name", None) in PYTHON2_NAMES:
        return None if python2 else "if this is Python 2, use `exec --python2`"
    return None


def _run_module(name: str) -> None:
    sys.path[0] = os.getcwd()
    if not name.partition(".")[0] or not importlib.util.find_spec(name.partition(".")[0]):
        raise SystemExit(f"pycaffe-lite: error: there is no module {name!r}")
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _run_file(options: argparse.Namespace) -> None:
    script = options.words[0]
    if not os.path.isfile(script):
        raise SystemExit(f"pycaffe-lite: error: {script}: No such file")
    sys.path[0] = os.path.dirname(os.path.realpath(script))
    if options.python2:
        from pycaffe_lite.legacy.python2.importing import SCRIPT

        runpy.run_module(SCRIPT, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(script, run_name="__main__")
