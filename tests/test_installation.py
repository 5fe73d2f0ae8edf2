"""Install hybnb as a user would, away from the checkout, and use it. This needs uv and a package index."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("uv"), reason="uv is not installed"),
    pytest.mark.skipif(os.name != "posix", reason="the read-only folder needs POSIX permissions"),
]


def run(*command, **settings):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **settings)
    assert finished.returncode == 0, finished.stderr
    return finished


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the tracked files as they are now, so that building leaves nothing in the checkout."""
    folder = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", cwd=ROOT).stdout.splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message", "Install me"]):
        run(*git, *step)
    return folder


@pytest.fixture(params=["wheel", "git"])
def environment(request, source, tmp_path):
    """A new environment that holds hybnb and no Jupyter kernel, and whose package folder is read-only."""
    folder, clean = tmp_path / "environment", {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    requirement = f"git+{source.as_uri()}"
    if request.param == "wheel":  # by way of the source archive, which must therefore be complete too
        run("uv", "build", "--out-dir", tmp_path / "dist", source, env=clean)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    run("uv", "venv", "--python", sys.executable, folder, cwd=tmp_path, env=clean)
    pinned = ["--constraint", source / "constraints.txt"]
    run("uv", "pip", "install", "--python", folder / "bin/python", *pinned, requirement, cwd=tmp_path, env=clean)
    shutil.rmtree(folder / "share/jupyter/kernels")
    (package,) = folder.glob("lib/*/site-packages/hybnb")
    places = [package, *filter(Path.is_dir, package.rglob("*"))]
    for place in places:
        place.chmod(0o555)
    yield folder, package
    for place in places:
        place.chmod(0o755)
    shutil.rmtree(folder)


def names_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def test_an_installed_hybnb_works_by_itself(source, environment, tmp_path):
    folder, package = environment
    installed = names_in(package)
    shipped = {"": "hybnb", "templates": "nbs/reports", "examples": "data"}
    expected = {place / name for place, origin in shipped.items() for name in names_in(source / origin)}
    assert installed == {name for name in expected if not {"tompa", ".notest"} & set(name.parts)}

    (home := tmp_path / "home").mkdir()
    obeying_permissions = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] * (os.geteuid() == 0)

    def as_user(program, *arguments, cwd=home):
        variables = {"HOME": str(home), "PATH": os.defpath}
        return run(*obeying_permissions, folder / "bin" / program, *arguments, cwd=cwd, env=variables)

    as_user("hybnb", "init", "study")
    study = home / "study"
    said = as_user("hybnb", "audit", "--probes", "data/genome_probes.fa", "--reference", "data/genome.fa.gz", cwd=study)
    assert "Warning" not in said.stderr and "<img" in (study / "out/report.html").read_text(encoding="utf-8")
    compiled = {path: path.stat().st_mtime_ns for path in home.rglob("*.nbc")}

    as_user("papermill", "audit.ipynb", "run.ipynb", "-p", "out", "copied", cwd=study)
    by_command, by_papermill = (json.loads((study / out / "metrics.json").read_bytes()) for out in ("out", "copied"))
    assert by_papermill["figures"] == by_command["figures"] and by_command["figures"]["fail"] > 0

    assert names_in(package) == installed
    assert compiled and compiled == {path: path.stat().st_mtime_ns for path in home.rglob("*.nbc")}
