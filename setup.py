"""Hands the version and requirements in settings.ini to setuptools."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import setup

config = ConfigParser(default_section="")
config.read(Path(__file__).with_name("settings.ini"), encoding="utf-8")

setup(
    version=config["DEFAULT"]["version"],
    install_requires=config["DEFAULT"]["requirements"].split(),
    extras_require={name: value.split() for name, value in config["extras"].items()},
)
