"""Poll a registry on a background thread, and keep the version to serve in memory."""

import logging
import os
import threading
import weakref

from clicktide.config.blend import Blend
from clicktide.core.errors import ClicktideError, format_error
from clicktide.registry.loader import LoadedVersion, load_serving_version, read_manifest
from clicktide.registry.manifest import Manifest
from clicktide.registry.model_registry import load_manifest
from clicktide.serving.blending import BlendRouter
from clicktide.serving.served_version import ServedVersion
from clicktide.storage.local_store import LocalStore
from clicktide.storage.uris import open_blob_store

_MIN_RETRY_SECONDS = 1
_logger = logging.getLogger(__name__)
_live_pollers: weakref.WeakSet[ModelPoller] = weakref.WeakSet()


class ModelPoller:
    """Loads the version in service, and replaces it atomically when the registry changes. Thread-safe and fork-safe.

    Args:
        uri: The path or the URI of the registry.
        interval_seconds: The time between two polls. With None or 0, only `refresh` polls.
        is_arm: Whether the registry is that of an arm, in which case its blend is ignored.

    Attributes:
        served_version: The last version that was loaded successfully.
        blend_router: The router for the registry's blend.
        problem: Why `served_version` may be stale or the blend cannot be served, or None.

    Raises:
        ModelNotFoundError: The registry has no servable version.
        StorageError: No servable version can be loaded.

    >>> from clicktide.registry.model_registry import open_registry
    >>> poller = ModelPoller("models", interval_seconds=None)
    >>> open_registry("models").pin_version(6)
    6
    >>> poller.refresh()
    >>> poller.served_version.loaded.metadata.version
    6
    """

    served_version: ServedVersion
    blend_router: BlendRouter

    def __init__(self, uri: str | os.PathLike[str], interval_seconds: float | None, is_arm: bool = False) -> None:
        self.problem: str | None = None
        self._store = open_blob_store(uri)
        # A local path is made absolute, because the working directory may change before a fork.
        self._uri = self._store.path if isinstance(self._store, LocalStore) else uri
        self._interval_seconds = interval_seconds
        self._is_arm = is_arm
        self._arm_pollers: dict[str, ModelPoller] = {}  # by URI, for the arms that have a `models` setting
        self._has_load_error = False
        self._load_first_version()
        self._start_polling()
        _live_pollers.add(self)

    def refresh(self) -> None:
        """Poll the registry now. After any error, the current version stays in service and `problem` is set."""
        with self._lock:
            try:
                self._apply_manifest(read_manifest(self._store), self.served_version.loaded)
            except Exception as error:
                self._has_load_error = True
                self._set_problem(format_error(error) or repr(error))

    def close(self) -> None:
        """Stop the background thread. The current version remains usable."""
        self._interval_seconds = None
        self._closed.set()

    def restart_after_fork(self) -> None:
        """Reopen the store and restart the thread. A child process has no thread, and must not share a socket."""
        self._store = open_blob_store(self._uri)
        self._start_polling()

    def _load_first_version(self) -> None:
        try:
            self._apply_manifest(load_manifest(self._store), None)
        except ClicktideError:  # the version's files may have been pruned after the manifest was read
            self._apply_manifest(read_manifest(self._store), None)

    def _start_polling(self) -> None:
        self._lock = threading.Lock()
        self._closed = threading.Event()
        if self._interval_seconds:
            threading.Thread(
                target=ModelPoller._poll_until_closed,
                args=(weakref.ref(self), self._closed, self._interval_seconds),
                name="clicktide-models",
                daemon=True,
            ).start()

    @staticmethod
    def _poll_until_closed(
        reference: weakref.ref[ModelPoller], closed: threading.Event, interval_seconds: float
    ) -> None:
        delay_seconds = interval_seconds
        while not closed.wait(delay_seconds) and (poller := reference()):
            poller.refresh()
            delay_seconds = max(interval_seconds, _MIN_RETRY_SECONDS) if poller._has_load_error else interval_seconds
            del poller  # so that the thread does not keep an unreferenced poller alive

    def _apply_manifest(self, manifest: Manifest, current: LoadedVersion | None) -> None:
        """Switch to the version and the blend of `manifest`. `current` is the version in service, if there is one."""
        loaded, errors = load_serving_version(self._store, manifest, current)
        has_new_version = loaded is not current
        if has_new_version:
            self.served_version = ServedVersion(loaded)

        blend = Blend() if self._is_arm else manifest.blend
        has_new_arm_version = self._refresh_arms(blend)
        if has_new_version or has_new_arm_version or blend != self.blend_router.blend or self.blend_router.error:
            self.blend_router = BlendRouter(blend, self.served_version, self._get_arm_version)
        if self.blend_router.error:
            errors.append(self.blend_router.error)

        self._has_load_error = bool(errors)
        self._set_problem(errors[0] if errors else self._find_stale_reason(manifest))

    def _find_stale_reason(self, manifest: Manifest) -> str | None:
        rejection_reason = manifest.versions[0].metadata.rejection_reason
        if rejection_reason and manifest.pinned_version is None:
            return f"Newer versions are held back: {rejection_reason}."
        return next((poller.problem for poller in self._arm_pollers.values() if poller.problem), None)

    def _refresh_arms(self, blend: Blend) -> bool:
        """Poll the registries that the arms of `blend` still use, and return whether any has a new version."""
        required_uris = {arm.models for arm in blend.arms.values()}
        self._arm_pollers = {uri: poller for uri, poller in self._arm_pollers.items() if uri in required_uris}
        previous_versions = [poller.served_version for poller in self._arm_pollers.values()]
        for poller in self._arm_pollers.values():
            poller.refresh()
        return previous_versions != [poller.served_version for poller in self._arm_pollers.values()]

    def _get_arm_version(self, uri: str) -> ServedVersion:
        if uri not in self._arm_pollers:
            self._arm_pollers[uri] = ModelPoller(uri, interval_seconds=None, is_arm=True)
        return self._arm_pollers[uri].served_version

    def _set_problem(self, problem: str | None) -> None:
        if problem and not self.problem:
            _logger.warning("%s Serving version %d.", problem, self.served_version.loaded.metadata.version)
        self.problem = problem


def _restart_pollers() -> None:
    for poller in list(_live_pollers):
        poller.restart_after_fork()


os.register_at_fork(after_in_child=_restart_pollers)
