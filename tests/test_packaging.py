"""Each way to install the package works in a fresh environment. Needs PyPI."""

import os
import re
import subprocess
import sys
import tarfile
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from support import manual
from support.range_server import RangeServer

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[1]
MLX = "mlx" if sys.platform == "darwin" else "mlx[cpu]"
IS_INSTALLED = """
import importlib.metadata, sys, mlx_j2k
assert mlx_j2k.__file__.startswith(sys.prefix), mlx_j2k.__file__
assert mlx_j2k.__version__ == importlib.metadata.version("mlx-j2k")
"""
# Those that need fewer packages come first, so that none relies on another's.
GUIDES = ["earth-observation.md", "radiology.md", "pathology.md"]


def run(*command, cwd=ROOT):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    subprocess.run(command, cwd=cwd, env=environment, check=True)


def fresh_python(folder, *requirements):
    venv.create(folder / "venv", symlinks=True, with_pip=True)
    python = folder / "venv/bin/python"
    install(python, *requirements)
    return python


def install(python, *requirements):
    run(python, "-m", "pip", "install", "--quiet", *requirements, cwd=python.parent)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """`build` makes the sdist, and then the wheel from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder)
    return folder


@pytest.fixture
def sdist(dist):
    return next(dist.glob("*.tar.gz"))


@pytest.fixture
def wheel(dist):
    return next(dist.glob("*.whl"))


@pytest.fixture
def git_url():
    """The last commit, without the changes since."""
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", ["sdist", "wheel", "git_url"])
def test_the_guides_run_once_it_is_installed(source, request, tmp_path):
    """Each gets only the packages that it tells its reader to install."""
    python = fresh_python(tmp_path, MLX, request.getfixturevalue(source))
    run(python, "-c", IS_INSTALLED, cwd=tmp_path)
    manual.write_files(tmp_path)
    with RangeServer(tmp_path) as server:
        for page in GUIDES:
            if needs := re.findall(r"`pip install ([^`]+)`", manual.text_of(page)):
                install(python, *" ".join(needs).split())
            run(python, "-c", "".join(manual.program_of(page, server)), cwd=tmp_path)
    install(python, "scikit-image", "tqdm")
    run(python, "-c", "".join(manual.blocks_of("README.md")), cwd=tmp_path)
    run(python.with_name("mlx-j2k"), "check", "--all", "cohort", "ct", cwd=tmp_path)


def test_without_an_mlx_back_end_the_import_names_the_remedy(wheel, tmp_path, capfd):
    if sys.platform == "darwin":
        pytest.skip("MLX brings its own back end on a Mac.")
    python = fresh_python(tmp_path, wheel)
    with pytest.raises(subprocess.CalledProcessError):
        run(python, "-c", "import mlx_j2k", cwd=tmp_path)
    message = capfd.readouterr().err.rpartition("ImportError:")[2]
    assert "pip install" in message and "[cpu]" in message


def tracked(*folders):
    listing = subprocess.check_output(
        ["git", "ls-files", *folders], cwd=ROOT, text=True
    )
    return [Path(name) for name in listing.splitlines()]


def test_the_wheel_has_its_data_and_kernels(wheel):
    needed = {str(path.relative_to("python")) for path in tracked("python")}
    assert {"mlx_j2k/py.typed", "mlx_j2k/_gpu/trials.json"} <= needed
    for path in tracked("csrc/gpu/kernels", "csrc/portable"):
        needed.add(f"mlx_j2k/_source/{path.parent.name}/{path.name}")
    with zipfile.ZipFile(wheel) as archive:
        assert needed - set(archive.namelist()) == set()


def test_the_sdist_has_every_source(sdist):
    with tarfile.open(sdist) as archive:
        paths = {Path(*Path(name).parts[1:]) for name in archive.getnames()}
    assert set(tracked("csrc", "python", "tests", "docs")) - paths == set()


def test_the_sdist_has_nothing_built(sdist):
    with tarfile.open(sdist) as archive:
        paths = [Path(name) for name in archive.getnames()]
    assert not [
        p for p in paths if p.suffix == ".so" or {"build", ".venv"} & {*p.parts}
    ]


@pytest.mark.parametrize("release", ["oldest", "newest"])
def test_the_tests_pass_on_each_end_of_the_mlx_range(release, wheel, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    oldest = dict(d.partition(">=")[::2] for d in project["dependencies"])["mlx"]
    mlx = f"{MLX}=={oldest}" if release == "oldest" else MLX
    python = fresh_python(tmp_path, mlx, f"{wheel}[test]")
    run(python, "-m", "pytest", "--quiet")
