"""The cache of machine code, on a copy of the engine with one small kernel."""

import py_compile
import shutil

import pytest

from tests.support import ROOT, output_of, start_python

HELPER = """
from fastmix._engine.jit import inline

@inline
def answer():
    return 1
"""
KERNEL = """
from fastmix._engine.launch import kernel
from fastmix._kernels.helper import answer

@kernel
def probe(part, out):
    out[part.number] = answer()
"""
SCRIPT = """
import pathlib, sys
import numpy as np
from fastmix._engine.threads import Split
from probe import probe

exec(sys.argv[1])
for dtype in sys.argv[3:]:
    out = np.zeros(2, dtype)
    probe(Split(2, 1, 2, int(sys.argv[2])), out)
print(int(out.min()), "compiled" if probe.dispatcher.stats.cache_misses else "loaded")
"""


@pytest.fixture
def root(tmp_path):
    package = tmp_path / "fastmix"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "fastmix/_engine", package / "_engine", ignore=ignore)
    (package / "__init__.py").touch()
    (package / "_kernels").mkdir()
    (package / "_kernels/helper.py").write_text(HELPER)
    (tmp_path / "probe.py").write_text(KERNEL)
    return tmp_path


def start(root, dtypes=("f8",), *, after_import="", n_workers=1, **environment):
    arguments = "-B", "-c", SCRIPT, after_import, str(n_workers), *dtypes
    return start_python(*arguments, root=root, NUMBA_CACHE_DIR=None, **environment)


def run(root, *dtypes, **options):
    return output_of(start(root, *dtypes, **options))


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_an_edited_helper_or_kernel_is_compiled_again(root):
    assert [run(root), run(root)] == ["1 compiled", "1 loaded"]
    edit(root / "fastmix/_kernels/helper.py", "return 1", "return 2")
    assert run(root) == "2 compiled"
    edit(root / "probe.py", "= answer()", "= -answer()")
    assert run(root) == "-2 compiled"
    assert len(list(root.rglob("*.nbc"))) == 1


def test_an_upgrade_under_a_running_process_leaves_no_stale_code(root):
    upgraded = HELPER.replace("return 1", "return 2")
    upgrade = f"pathlib.Path('fastmix/_kernels/helper.py').write_text({upgraded!r})"
    assert [run(root, after_import=upgrade), run(root)] == ["1 compiled", "2 compiled"]


def replace_sources_by_bytecode(root):
    for source in list(root.rglob("*.py")):
        py_compile.compile(source, source.with_suffix(".pyc"), doraise=True)
        source.unlink()


def test_an_install_of_bytecode_alone_is_cached_until_it_changes(root):
    replace_sources_by_bytecode(root)
    assert [run(root), run(root)] == ["1 compiled", "1 loaded"]
    (root / "fastmix/_kernels/helper.py").write_text(HELPER.replace("return 1", "return 2"))
    replace_sources_by_bytecode(root)
    assert run(root) == "2 compiled"
    (root / "probe.py").write_text(KERNEL.replace("= answer()", "= -answer()"))
    replace_sources_by_bytecode(root)
    assert run(root) == "-2 compiled"


def test_a_frozen_application_never_runs_stale_code(root):
    archive = root.with_suffix(".zip")
    for answer in (1, 2):
        edit(root / "fastmix/_kernels/helper.py", "return 1", f"return {answer}")
        shutil.make_archive(root, "zip", root)
        script = f"import sys; sys.frozen, sys.path[0] = True, {str(archive)!r}" + SCRIPT
        process = start_python("-c", script, "", "1", "f8", HOME=root, XDG_CACHE_HOME=root)
        assert output_of(process) == f"{answer} compiled"


def test_damaged_files_are_replaced(root):
    dtypes = "f8", "f4", "i8"
    run(root, dtypes)
    empty, cut, flipped = files = list(root.rglob("*.nbc"))
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:1000])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    damaged = [path.read_bytes() for path in files]
    assert [run(root, dtypes), run(root, dtypes)] == ["1 compiled", "1 loaded"]
    assert all(path.read_bytes() != old for path, old in zip(files, damaged, strict=True))


def test_processes_share_one_cold_cache(root):
    orders = [("f8", "f4"), ("f4", "i8"), ("i8", "f8")]
    processes = [start(root, dtypes, n_workers=2) for dtypes in orders]
    assert [output_of(process).split()[0] for process in processes] == ["1"] * 3
    assert run(root, ("f8", "f4", "i8"), n_workers=2) == "1 loaded"
    assert not list(root.rglob("*.tmp"))


def test_no_writable_folder(root):
    # Files in the folders' places, since permissions do not bind a superuser.
    for name in ("__pycache__", "fastmix/_engine/__pycache__", "home"):
        (root / name).touch()
    assert run(root, n_workers=2, HOME=root / "home", XDG_CACHE_HOME=root / "home") == "1 compiled"
    assert not list(root.rglob("*.nbc"))


def test_a_failed_write_costs_only_the_cache(root):
    pytest.importorskip("resource")
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    assert run(root, after_import=full_disk) == "1 compiled"
    assert not list((root / "__pycache__").iterdir())
