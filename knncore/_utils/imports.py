"""The lock under which every function-level import runs.

Heavy libraries are imported where they are first needed, which on a server is in any job's thread.
Two threads that enter one package by different submodules, such as `sklearn.cluster` and
`sklearn.exceptions`, take Python's module locks in opposite orders. One of them then fails, or
keeps a partially initialised module.
"""

import threading

IMPORT_LOCK = threading.RLock()
