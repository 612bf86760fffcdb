"""The Check page: diagnose the output of a student's kNN program."""

import pages.server.preload  # noqa: F401 (must precede the other project imports)
from pages.components import loading, page_shell
from pages.views.check import diagnosis_view

session = page_shell.start_page(
    "Check my code",
    "Set the sidebar to what your program should do, and give its score or predictions. "
    "Your code is never run.",
)
source_dataset = loading.load_source_dataset(session)
program_output = diagnosis_view.render_output_form(session)
evaluation = loading.load_evaluation(
    loading.load_split_dataset(session), session.settings, session.upload_store
)
if program_output:
    diagnosis_view.render_diagnosis(session, source_dataset, program_output)
else:
    diagnosis_view.render_expected_errors(evaluation, session.upload_store)
