"""Installs an example's package with pip, without touching the tests' own environment."""

import os
import shutil
import subprocess
import sys


def install(package, folder):
    """Copy it to `folder`/source, and install that in `folder`/site. Gives the variables under which it is found."""
    source, site = shutil.copytree(package, folder / "source"), folder / "site"
    subprocess.run([sys.executable, "-m", "pip", "--quiet", "install", "--target", site, source], check=True)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}
