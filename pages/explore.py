"""The Explore page: browse a dataset's images, classes, embedding and doubtful labels."""

import pages.server.preload  # noqa: F401 (must precede the other project imports)
from knncore.datasets.dataset import SPLIT_LABELS
from pages.components import controls, loading, page_shell
from pages.views.explore import image_views, map_view

session = page_shell.start_page(
    "Explore", "These images are all that kNN knows. Open one to see its neighbours."
)
dataset = loading.load_split_dataset(session)
section = controls.render_single_select(session, "show", "Section", open=None, page=1)
split = "train"

if section == "grid":
    split = image_views.render_filtered_grid(session, dataset)
elif section == "classes":
    image_views.render_class_summary(dataset, session.class_names, session.upload_store)
elif section == "map":
    split = controls.render_single_select(
        session,
        "set",
        "Set",
        {name: SPLIT_LABELS[name] for name in dataset.class_indices},
        page=1,
        picked=(),
    )
    map_view.render_embedding_map(session, dataset, split)
else:
    image_views.render_doubtful_labels(session, dataset)

if session.view["open"] is not None:
    image_views.render_image_dialog(session, dataset, split, session.view["open"])
