"""Run this on a folder with a built wheel, to check that it holds every file of the package and works away from it."""

import subprocess
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

SOURCE = Path(__file__).parents[1] / "src"
TRIAL = """
import importlib.metadata, pathlib, mercer
assert pathlib.Path(mercer.__file__).resolve().is_relative_to(pathlib.Path.cwd().resolve()), mercer.__file__
for name in mercer.__all__:
    getattr(mercer, name)
(command,) = importlib.metadata.distribution("mercer").entry_points
command.load()(["--version"])
"""

if __name__ == "__main__":
    (wheel,) = Path(sys.argv[1]).glob("mercer-*.whl")
    files = (path for path in (SOURCE / "mercer").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    wanted = {path.relative_to(SOURCE).as_posix() for path in files} | {"mercer/py.typed", "mercer/plot/page.html"}
    with zipfile.ZipFile(wheel) as archive, TemporaryDirectory() as folder:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
        if held != wanted:
            sys.exit(f"{wheel.name} lacks {sorted(wanted - held)}, and should not hold {sorted(held - wanted)}.")
        archive.extractall(folder)
        subprocess.run([sys.executable, "-c", TRIAL], cwd=folder, check=True)
    print(f"{wheel.name} is whole: {len(held)} files.")
