"""glog's flags. As there, each has a variable too: GLOG_ and the flag's name."""

from __future__ import annotations

import argparse
import os

from pycaffe_lite.logs.glog import init_log, log_to_folder

# The log always goes to standard error, at once, in plain lines, and has no verbose levels.
IDLE_SWITCHES = "logtostderr alsologtostderr colorlogtostderr log_prefix stop_logging_if_full_disk"
IDLE_OPTIONS = "stderrthreshold v vmodule logbuflevel logbufsecs max_log_size"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--log_dir", metavar="FOLDER", help="also write the log to a file there")
    parser.add_argument(
        "--minloglevel",
        type=int,
        metavar="N",
        help="1 logs only warnings and errors, 2 only errors",
    )
    for name in IDLE_SWITCHES.split():
        parser.add_argument(f"--{name}", action="store_true", help=argparse.SUPPRESS)
    for name in IDLE_OPTIONS.split():
        parser.add_argument(f"--{name}", help=argparse.SUPPRESS)


def start(options: argparse.Namespace) -> None:
    if options.minloglevel is not None:
        os.environ["GLOG_minloglevel"] = str(options.minloglevel)  # noqa: SIM112
    init_log()
    log_to_folder(options.log_dir or os.environ.get("GLOG_log_dir"))  # noqa: SIM112
