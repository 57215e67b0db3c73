"""What `exec` can start, and what the Pythons beneath it get."""

import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.helpers import python, written
from tests.scripts.running import execute
from tests.systems import needs_shell

STEP = "import caffe, sys\nprint caffe.TEST + 0, 7 / 2, sys.argv[1:]\n"


def executable(name, text):
    os.chmod(written(name, text), 0o755)
    return name


@needs_shell
@pytest.mark.parametrize(
    ("name", "start"),
    [("a.sh", "[[ -n $BASH ]] &&"), ("b", "#!/usr/bin/env sh\n"), ("c", "#!/elsewhere/sh -e\n")],
)
def test_a_shell_script_has_its_arguments_streams_and_status(name, start):
    written(name, start + 'cat; echo "$2" >&2; exit 7')
    done = execute(name, "-h", "two words", status=7, input="in")
    assert (done.stdout, done.stderr) == ("in", "two words\n")


@needs_shell
def test_commands_on_the_path():
    os.mkdir("python")  # as in a checkout of Caffe
    executable("python/tool", "python -c 'import caffe; print(caffe.TEST + 0)'")
    path = os.path.abspath("python") + os.pathsep + os.defpath
    assert execute("--", "tool", PATH=path).stdout == "1\n"
    assert execute("python", "-c", "import sys; print(sys.prefix)").stdout == sys.prefix + "\n"
    assert "-solver" in execute("caffe", "train", "--help").stdout
    assert "absent: No such file or command" in execute("absent", status=127).stderr


@needs_shell
def test_signals_pass_through():
    assert execute("sh", "-c", "yes | head -n 1").stderr == ""  # `yes` ends by SIGPIPE
    execute("sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
    script = written("wait.sh", "trap 'exit 5' TERM; echo ready; read line")
    words = [sys.executable, "-m", "pycaffe_lite", "exec", script]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(60) == 5


@needs_shell
def test_every_way_to_start_python_gives_python2():
    executable("step.py", "#!/usr/bin/env python2\n" + STEP)
    script = f"""set -e
export PYTHONPATH={os.environ.get("PYTHONPATH", "/nowhere")}
./step.py a
python -m step b
python -c '{STEP}' c
python3 - d < step.py
"""
    printed = execute("--python2", written("run.sh", script)).stdout
    assert printed.splitlines() == [f"1 3 ['{word}']" for word in "abcd"]


def test_a_script_that_starts_itself_again_as_a_reloader_does():
    os.mkdir("site")
    written("site/helper.py", "half = 7 / 2\n")
    script = """import __main__, subprocess, sys
import helper
assert __main__.__spec__ is None and __file__.endswith('manage.py')
if len(sys.argv) < 3:
    sys.exit(subprocess.call([sys.executable] + sys.argv + ['again']))
print helper.half
sys.exit(4)
"""
    assert execute("--python2", written("site/manage.py", script), status=4).stdout == "3\n"


def test_a_child_gets_the_flags_and_the_hints():
    net = 'layer { name: "p" type: "Python" top: "y" python_param { module: "m" layer: "L" } }'
    written("net.prototxt", net)
    written("m.py", "print('imported')")
    written("load.py", "import caffe\ncaffe.Net('net.prototxt', caffe.TEST)")
    written("old.py", STEP)
    script = "import subprocess, sys\nfor name in 'load.py', 'old.py':\n"
    script += "    assert subprocess.call([sys.executable, name]) == 1"
    done = execute("--no-python-layers", written("main.py", script))
    assert done.stdout == ""
    assert "LayerImportError" in done.stderr
    assert "use `exec --python2`" in done.stderr


def test_the_users_sitecustomize_runs_once_and_nothing_stays():
    os.mkdir("own")
    written("own/sitecustomize.py", "print('own')\nmark = 5")
    child = "import caffe, sitecustomize; print(sitecustomize.mark)"
    script = f"import subprocess, sys\nsubprocess.call([sys.executable, '-c', {child!r}])"
    printed = execute(written("main.py", script), PYTHONPATH="own").stdout
    assert sorted(printed.split()) == ["5", "own", "own"]  # once in each process
    assert "No module named 'caffe'" in python("-c", "import caffe").stderr


def test_another_environments_python_is_left_alone():
    builder = venv.EnvBuilder(symlinks=os.name != "nt")
    builder.create("other")
    other = builder.ensure_directories("other").env_exe
    source = "import sys; print(7 / 2, 'pycaffe_lite' in sys.modules)"
    done = execute("--python2", other, "-c", source)
    assert (done.stdout, done.stderr) == ("3.5 False\n", "")


@pytest.mark.parametrize("flags", [[], ["--python2"]])
def test_a_child_imports_nothing_heavy_until_it_is_used(flags):
    source = 'import sys; print(f\'{set(sys.modules) & {"numpy", "logging", "fissix"}}\')'
    Path("site-packages").mkdir()
    installed = written("site-packages/tool.py", source)
    assert execute(*flags, sys.executable, installed).stdout == "set()\n"


def test_a_checkouts_own_model_libs_is_used_if_it_can_run():
    Path("python/caffe").mkdir(parents=True)
    written("python/caffe/__init__.py", "from ._caffe import Net")
    written("python/caffe/model_libs.py", "def OwnNet(): return list(xrange(2))")
    written("python/caffe/extra.py", "import caffe\nphase = caffe.TEST + 0")
    script = """import sys
sys.path.append('python')
from caffe.model_libs import *
from caffe.extra import phase
print(OwnNet() if 'OwnNet' in dir() else VGGNetBody.__name__ + str(phase))
"""
    assert execute("--python2", written("main.py", script)).stdout == "[0, 1]\n"
    assert execute("main.py").stdout == "VGGNetBody1\n"
