"""The first import of app.py and of every page script. It serialises a cold server's imports.

Sessions run in parallel threads, and a deep link can run a page script before app.py. A thread
that imports a submodule holds its import lock while it waits for the package, whose `__init__`
may import that submodule in another thread. Python resolves that deadlock by returning a partially
initialised module. With `import pages.server.preload` first, one thread imports the shared
modules while the others wait for this module's lock and hold no other.

The modules of single pages stay lazy. They have no import cycles, and their packages' `__init__`
files import nothing, so their locks are always acquired in one order.
"""

import pages.components.loading
import pages.components.page_shell
import pages.components.sidebar
import pages.server.startup  # noqa: F401
