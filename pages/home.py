"""The Home page: an example prediction, and links to the other pages."""

import streamlit as st

import pages.server.preload  # noqa: F401 (must precede the other project imports)
from pages.components import loading, page_shell
from pages.views.home import example_view, links_view

session = page_shell.start_page(
    "KNN Digits Lab",
    "To read a digit, find the k labelled digits that look most like it, and let them vote. "
    "That is k-nearest neighbours.",
)
links_view.render_primary_links(session)
example_view.render_example(session, loading.load_split_dataset(session))
links_view.render_secondary_links(session)
st.caption(
    "MNIST is by Y. LeCun, C. Cortes and C. Burges. The book's digits and scikit-learn's are by "
    "E. Alpaydin and C. Kaynak."
)
