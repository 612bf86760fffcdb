"""The Compare page: two settings, other models and published experiments."""

import pages.server.preload  # noqa: F401 (must precede the other project imports)
from pages.components import controls, loading, page_shell
from pages.views.compare import experiment_views, pair_view

session = page_shell.start_page(
    "Compare", "Is one method really better than another? Try both on the same images."
)
dataset = loading.load_split_dataset(session)
section_renderers = {
    "pair": pair_view.render_pair_comparison,
    "models": experiment_views.render_model_comparison,
    "walkthrough": experiment_views.render_published_bug,
    "ladder": experiment_views.render_feature_ablation,
}
section_renderers[controls.render_single_select(session, "show", "Section")](session, dataset)
