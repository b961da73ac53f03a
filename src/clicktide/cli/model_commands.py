"""The commands that list, pin and distribute published models."""

import json
import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from clicktide.cli.app import HelpPanel, JsonOption, ModelsArgument, app
from clicktide.core.errors import ClicktideError, format_error
lazy from clicktide.cli.tables import print_versions
lazy from clicktide.registry.manifest import Manifest
lazy from clicktide.registry.mirror import ModelMirror
lazy from clicktide.registry.model_registry import load_manifest, open_registry
lazy from clicktide.storage.uris import open_blob_store

RegistryArgument = Annotated[
    str, Argument(help="The model directory that the Learner publishes to.", show_default=False)
]


@app.command("models", rich_help_panel=HelpPanel.MODELS)
def list_versions(models: ModelsArgument, as_json: JsonOption = False) -> None:
    """List the published versions with their metrics, newest first."""
    is_empty_directory = Path(models).is_dir() and not any(Path(models).glob("[!.]*"))
    manifest = Manifest() if is_empty_directory else load_manifest(open_blob_store(models))
    if not as_json:
        print_versions(manifest)
        return
    serving_number = manifest.get_serving_number()
    entries = [version.metadata.to_json_object() for version in manifest.versions]
    for entry in entries:
        entry["current"] = entry["version"] == serving_number
        entry["pinned"] = entry["version"] == manifest.pinned_version
    print(json.dumps(entries))


@app.command("pin", rich_help_panel=HelpPanel.MODELS)
def pin_version(models: RegistryArgument, version: Annotated[int, Argument(help="The version number.")]) -> None:
    """Serve one version on every host until `unpin`, even if it failed validation. Training continues."""
    print(f"Version {open_registry(models).pin_version(version)} is pinned.")


@app.command("rollback", rich_help_panel=HelpPanel.MODELS)
def pin_previous_version(models: RegistryArgument) -> None:
    """Pin the last valid version before the one that is being served."""
    version = open_registry(models).roll_back()
    print(f"Version {version} is pinned. Run `clicktide unpin` to serve the newest version again.")


@app.command("unpin", rich_help_panel=HelpPanel.MODELS)
def unpin_version(models: RegistryArgument) -> None:
    """Serve the newest valid version again."""
    print(f"Version {open_registry(models).pin_version(None)} is in service.")


@app.command("sync", rich_help_panel=HelpPanel.MODELS)
def sync_models(
    source: ModelsArgument,
    target: Annotated[str, Argument(help="The destination: a directory, or an sftp://, s3:// or redis:// URI.")],
    follow: Annotated[bool, Option("--follow", help="Keep mirroring, and retry after errors.")] = False,
    interval_seconds: Annotated[
        float, Option("--every", min=0.01, max=86_400, help="The polling interval in seconds.")
    ] = 0.25,
) -> None:
    """Mirror models to another directory or store. Only new files are copied."""
    source_store = open_blob_store(source)
    target_store = open_blob_store(target)
    mirror = ModelMirror(source_store, target_store)
    previous_message = ""
    while True:
        try:
            version = mirror.sync().get_serving_number()
            message = " ".join([f"Version {version} is in service at {target_store.name}.", *mirror.errors])
        except (ClicktideError, OSError) as error:
            if not follow:
                raise
            message = format_error(error)
        if message != previous_message:
            print(message, file=sys.stderr)
            previous_message = message
        if not follow:
            raise typer.Exit(1 if mirror.errors else 0)
        time.sleep(interval_seconds)
