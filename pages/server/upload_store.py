"""Hold each user's uploads under a secret key, which their browser tab keeps across reloads.

Streamlit retains a widget's callback for the entire session, so no callback may refer to a dataset.
"""

import gc
import secrets
import threading
import time
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from knncore._utils.cache import CachedTask, CacheOwner
from knncore._utils.progress import ProgressCallback
from knncore.datasets.dataset import Dataset
from knncore.io.loading import read_files
from pages.server import heap, streamlit_adapter
from pages.server.budget import MEMORY_BUDGET, UPLOAD_LIMITS
from pages.server.upload_files import Upload

# Counted from disconnection. A phone disconnects whenever it sleeps.
UPLOAD_TTL_SECONDS = 12 * 60.0


@dataclass(eq=False)
class UploadStore:
    """One user's uploaded files, the datasets read from them, and private results."""

    key: str = field(default_factory=lambda: secrets.token_urlsafe(24))
    datasets: dict[str, Dataset] = field(default_factory=dict)
    uploads: dict[str, list[Upload]] = field(default_factory=dict)
    """The uploads, by uploader name."""
    results: dict[str, tuple[Hashable, Any]] = field(default_factory=dict)
    """For each result name, the input key and the value of the latest private result."""
    padded_task_names: set[Hashable] = field(default_factory=set)
    session_ids: set[str] = field(default_factory=set)
    last_access_time: float = field(default_factory=time.monotonic)

    def remove_dataset(self, name: str) -> None:
        """Remove the dataset `name`, if present, and request a garbage collection."""
        if self.datasets.pop(name, None):
            _collection_requested.set()


_stores: dict[str, UploadStore] = {}
_shared_datasets: weakref.WeakValueDictionary[Hashable, Dataset] = weakref.WeakValueDictionary()
_collection_requested = threading.Event()


def get_or_create_store(key: str | None, session_id: str) -> UploadStore:
    """Return the store for `key`, or a new one with a new key, and register `session_id` in it."""
    store = _stores.get(key or "") or UploadStore()
    _stores[store.key] = store
    store.session_ids.add(session_id)
    store.last_access_time = time.monotonic()
    return store


def create_load_task(uploads: Sequence[Upload], **corrections: Any) -> CachedTask[Dataset]:
    """Return a task that reads `uploads` as a dataset. Do not put its result in the cache.

    Users with identical files and `corrections` share one dataset, and therefore one search.
    """
    key = ("upload", tuple(sorted(upload.key for upload in uploads)), repr(corrections))

    def load_dataset(_: ProgressCallback) -> Dataset:
        if existing_dataset := _shared_datasets.get(key):
            return existing_dataset
        files = [upload.file for upload in uploads]
        _shared_datasets[key] = dataset = MEMORY_BUDGET.register_dataset(
            read_files("Your data", files, limits=UPLOAD_LIMITS, **corrections)
        )
        return dataset

    return CachedTask(key, load_dataset)


def is_uploaded_dataset(dataset: CacheOwner) -> bool:
    """Return whether `dataset` is an uploaded dataset, or a view of one."""
    return any(
        dataset.root_key == uploaded_dataset.key
        for uploaded_dataset in list(_shared_datasets.values())
    )


def clear_all_stores() -> None:
    """Expire every store and close its disconnected sessions, after a module reload.

    Those sessions would otherwise keep the old modules' datasets alive.
    """
    while _stores:
        store = _stores.popitem()[1]
        if streamlit_adapter.is_server_running():
            is_active = streamlit_adapter.is_session_active
            store.session_ids = {
                session_id for session_id in store.session_ids if not is_active(session_id)
            }
            _expire_store(store)


def run_cleanup_loop(stop_event: threading.Event) -> None:
    """Expire stores that are idle for `UPLOAD_TTL_SECONDS`, until `stop_event` is set.

    Streamlit itself removes an expired session only when a later session accesses its storage.
    """
    _collection_requested.set()  # Collect what the modules from before a reload have left.
    while not stop_event.wait(min(UPLOAD_TTL_SECONDS / 10, 1)):
        for store in list(_stores.values()):
            if any(map(streamlit_adapter.is_session_active, list(store.session_ids))):
                store.last_access_time = time.monotonic()
            elif time.monotonic() - store.last_access_time > UPLOAD_TTL_SECONDS:
                _expire_store(_stores.pop(store.key))
        if _collection_requested.is_set():
            _collection_requested.clear()
            gc.collect()  # An earlier run's variables may still refer to a removed dataset.
            heap.trim_all_arenas()


def _expire_store(store: UploadStore) -> None:
    """Clear the contents of `store`, and close its sessions."""
    if store.datasets or store.uploads:
        _collection_requested.set()
    for entries in (store.datasets, store.uploads, store.results):
        entries.clear()
    for session_id in store.session_ids:
        streamlit_adapter.close_session(session_id)
