import importlib.util
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from pycaffe_lite.layer import registry
from tests.helpers import ROOT, python
from tests.project import layer_table, reference

PAGES = {page.name: page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHELL = "subprocess.run(['sh', '-ec', {!r}], check=True, timeout=200)"


@pytest.mark.parametrize(
    "name", [n for n, page in PAGES.items() if BLOCK.search(page.read_text("utf-8"))]
)
def test_snippets(name):
    """A page's Python and shell blocks run in order. Those marked `text` install, or need a GPU."""
    if "import torch" in PAGES[name].read_text("utf-8") and not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is large, so only .ci/run installs it")
    if "```sh" in PAGES[name].read_text("utf-8") and not shutil.which("sh"):
        pytest.skip("this page has blocks for a POSIX shell")
    shutil.copytree(ROOT / "examples", "examples")
    script = "import subprocess\n" + "\n".join(
        code if language == "python" else SHELL.format(code)
        for language, code in BLOCK.findall(PAGES[name].read_text("utf-8"))
    )
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = python("-c", script, env=os.environ | {"PATH": path})
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", PAGES)
def test_links(name):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[name].read_text("utf-8")):
        path = PAGES[name].parent / (target or name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_layer_table(monkeypatch):
    subclass = type("OfATest", (registry.builtin_class("ReLU"),), {})
    monkeypatch.setitem(registry._types, "OfATest", subclass)
    assert PAGES["layers.md"].read_text("utf-8") == layer_table.page()


def test_the_reference_is_current():
    """To bring it up to date: python -m tests.project.reference"""
    assert PAGES["reference.md"].read_text("utf-8") == reference.page()


def test_all_in_the_reference_has_a_docstring():
    page = reference.page()
    bare_members = re.findall(r"^- `([^`]*)`$", page, re.MULTILINE)
    assert set(bare_members) <= {"layer_param"}  # Layer's, which own-layers.md explains
    assert [name for name, cls in reference.classes() if not cls.__doc__] == []
