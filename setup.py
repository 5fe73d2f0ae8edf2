"""Build the package from settings.ini."""

from configparser import ConfigParser

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]
shipped = {"hybnb.templates": "nbs/reports", "hybnb.examples": "data"}

setup(
    version=settings["version"],
    description=settings["description"],
    install_requires=settings["requirements"].split(),
    extras_require={extra: settings[f"{extra}_requirements"].split() for extra in ("peers", "dev", "lab", "cluster")},
    entry_points={"console_scripts": settings["console_scripts"].split()},
    packages=[*find_packages(include=["hybnb*"]), *shipped],
    package_dir={"hybnb": "hybnb", **shipped},
    package_data={"hybnb": ["py.typed", "parameters/*"], "hybnb.templates": ["*.ipynb"], "hybnb.examples": ["*.*"]},
)
