"""setuptools' build backend, asking also for NVIDIA's compiler where a build needs it."""

from setuptools.build_meta import *  # noqa: F403

from buildsys.toolchain import extra_requirements


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:  # type: ignore[no-redef]
    return extra_requirements()


def get_requires_for_build_editable(config_settings: object = None) -> list[str]:  # type: ignore[no-redef]
    return extra_requirements()
