"""The Sweep page: the error as a function of one setting."""

import pages.server.preload  # noqa: F401 (must precede the other project imports)
from pages.components import controls, loading, page_shell
from pages.views.sweep import curve_views

session = page_shell.start_page(
    "Sweep", "Try many values of one setting, and see which makes the fewest errors."
)
source_dataset, dataset = loading.load_source_dataset(session), loading.load_split_dataset(session)
section = controls.render_single_select(session, "show", "Section", values="")
if section == "validation":
    curve_views.render_k_selection(session, source_dataset, dataset)
elif section == "votes":
    curve_views.render_vote_rule_sweep(session, source_dataset, dataset)
else:
    curve_views.render_setting_sweep(
        session, source_dataset, dataset, "train_size" if section == "learning" else section
    )
