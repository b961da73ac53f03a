"""Download jars with Maven into the user's cache."""

import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rich.console import Console

from clicktide.core.errors import StormError
from clicktide.core.user_cache import get_user_cache_directory

STORM_VERSION = "2.8.3"
_DEPENDENCY_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin"
_EXCLUDED_ARTIFACTS = ("org.apache.storm:storm-clojure", "ch.qos.reload4j:reload4j", "org.slf4j:slf4j-reload4j")
_DOWNLOADS_PER_PROGRESS_LINE = 100


def fetch_storm_jars() -> Path:
    """Return the directory of the jars for Storm's daemons. See `fetch_jars`."""
    artifacts = [f"org.apache.storm:{name}:{STORM_VERSION}" for name in ("storm-server", "storm-core")]
    return fetch_jars(f"storm-{STORM_VERSION}", artifacts)


def fetch_flux_jars() -> Path:
    """Return the directory of the jar for Flux, which builds a topology from YAML. See `fetch_jars`."""
    # The jar is self-contained, so its POM is not needed. Later versions of the plugin always read it.
    artifact = f"org.apache.storm:flux-core:{STORM_VERSION}"
    return _fetch_into_cache(f"flux-{STORM_VERSION}", "", [f"{_DEPENDENCY_PLUGIN}:2.8:copy", f"-Dartifact={artifact}"])


def fetch_jars(name: str, artifacts: Sequence[str]) -> Path:
    """Return the cache directory `name`, after downloading `artifacts` and their dependencies if it does not exist.

    Each artifact is GROUP:NAME:VERSION. Raises `StormError` if Maven fails.
    """
    exclusions = "".join(f"<exclusion>{_format_coordinates(artifact)}</exclusion>" for artifact in _EXCLUDED_ARTIFACTS)
    dependencies = "".join(
        f"<dependency>{_format_coordinates(artifact)}<exclusions>{exclusions}</exclusions></dependency>"
        for artifact in artifacts
    )
    arguments = [f"{_DEPENDENCY_PLUGIN}:3.8.1:copy-dependencies", "-DincludeScope=runtime"]
    return _fetch_into_cache(name, dependencies, arguments)


def _format_coordinates(artifact: str) -> str:
    tags = ("groupId", "artifactId", "version")
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, artifact.split(":"), strict=False))


def _fetch_into_cache(name: str, dependencies_xml: str, maven_arguments: list[str]) -> Path:
    directory = get_user_cache_directory() / name
    if directory.is_dir():
        return directory
    directory.parent.mkdir(parents=True, exist_ok=True)
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    console.print(f"Downloading {name} into {directory}. This happens once.")
    with tempfile.TemporaryDirectory(dir=directory.parent) as project_directory:
        Path(project_directory, "pom.xml").write_text(
            f"<project><modelVersion>4.0.0</modelVersion>{_format_coordinates('local:fetch:1')}"
            f"<dependencies>{dependencies_xml}</dependencies></project>"
        )
        output_directory = Path(project_directory, "jars")
        _run_maven([*maven_arguments, f"-DoutputDirectory={output_directory}"], project_directory, name, console)
        with suppress(OSError):  # another process finished the same download first
            output_directory.rename(directory)
    return directory


def _run_maven(arguments: list[str], project_directory: str, name: str, console: Console) -> None:
    first_error = ""
    download_count = 0
    command = ["mvn", "--batch-mode", *arguments]
    with (
        console.status("Starting Maven") as status,
        subprocess.Popen(
            command, cwd=project_directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as maven,
    ):
        for line in maven.stdout or ():
            if line.startswith("[ERROR]") and not first_error:
                first_error = line.strip()
            if "Downloaded from" in line:
                download_count += 1
                status.update(f"{download_count} files downloaded")
                if not console.is_terminal and download_count % _DOWNLOADS_PER_PROGRESS_LINE == 0:
                    console.print(f"{download_count} files downloaded")
    if maven.returncode:
        raise StormError(f"Maven could not download {name}. {first_error}")
