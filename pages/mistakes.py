"""The Mistakes page: an evaluation's scores and misclassified images."""

import pages.server.preload  # noqa: F401 (must precede the other project imports)
from pages.components import controls, loading, page_shell
from pages.views.mistakes import gallery_view, score_views, summary_view

session = page_shell.start_page(
    "Mistakes", "The images that came back wrong, and the neighbours that misled them."
)
evaluation = loading.load_evaluation(
    loading.load_split_dataset(session), session.settings, session.upload_store
)

summary_view.render_headline_scores(evaluation)

section = controls.render_single_select(session, "show", "Section")
if section == "gallery":
    gallery_view.render_gallery(session, evaluation)
    summary_view.render_exports(session, evaluation)
elif section == "scores":
    score_views.render_class_scores(session, evaluation)
    summary_view.render_exports(session, evaluation)
elif section == "hardest":
    score_views.render_difficulty_ranking(session, evaluation)
else:
    summary_view.render_listing(session, evaluation)

if session.view["open"] is not None:
    gallery_view.render_explanation_dialog(session, evaluation, session.view["open"])
