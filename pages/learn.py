"""The Learn page: a five-step lesson on kNN."""

import pages.server.preload  # noqa: F401 (must precede the other project imports)
from knncore.datasets import sources
from pages.components import job_progress, page_shell
from pages.state.session_state import SessionState
from pages.views.learn import lesson_view


def render_learn_page(session: SessionState) -> None:
    """Load MNIST, and render the lesson's current step."""
    page_shell.render_header(session, "Learn", "", show_settings=False)
    mnist = job_progress.wait_for_shared_result(
        sources.create_built_in_task("mnist"), "Loading MNIST", is_interactive=True
    )
    lesson_view.render_lesson(session, mnist)


page_shell.run_as_fragment(render_learn_page)
