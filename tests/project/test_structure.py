import ast
import re

from tests.helpers import ROOT
from tests.project import public_names

PACKAGE = public_names.PACKAGE


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_follow_the_architecture_table():
    table = (ROOT / "docs/architecture.md").read_text("utf-8").split("| In `pycaffe_lite/`")[1]
    lines = table.split("\n\n")[0].splitlines()
    row = {
        n: i for i, line in enumerate(lines[1:]) for n in re.findall(r"`(\w+)`", line.split("|")[1])
    }
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imported_by(path):
            package, part, *_ = *name.split("."), "__init__"
            if package == "pycaffe_lite":
                assert row.get(part, row["__init__"]) >= row[own], f"{path} imports {name}"


def test_no_pass_imports_a_concrete_layer():
    package = PACKAGE
    folders = [
        path.name for path in (package / "layer").iterdir() if (path / "__init__.py").exists()
    ]
    assert "stock" in folders
    shared = "bases", "parts"
    concrete = tuple(f"pycaffe_lite.layer.{folder}" for folder in folders if folder not in shared)
    passes = [
        path for part in ("flow", "freeze", "backend") for path in (package / part).rglob("*.py")
    ]
    for path in *passes, package / "graph/fused_batch_norm.py", package / "graph/replay.py":
        assert not [name for name in imported_by(path) if name.startswith(concrete)], path


def test_all_that_is_public_is_listed():
    """After a change that is meant: python -m tests.project.public_names"""
    assert public_names.present() == public_names.listed()


def test_only_one_module_knows_the_operating_system():
    signs = r"sys\.platform|os\.name|fcntl|SIGHUP|os\.(register_at_fork|sched_|pread|geteuid|chown)"
    sources = PACKAGE.rglob("*.py")
    assert [path.name for path in sources if re.search(signs, path.read_text("utf-8"))] == [
        "system.py"
    ]
