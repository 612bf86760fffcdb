"""The Your data page: upload a dataset for the other pages to use."""

import streamlit as st

import pages.server.preload  # noqa: F401 (must precede the other project imports)
from pages.components import page_shell
from pages.state import url_codec
from pages.views.your_data import upload_view

session = page_shell.start_page(
    "Your data",
    "Bring your own labelled images, and the other pages work on them. Only you can see them.",
    show_settings=False,
)
if dataset := session.upload_store.datasets.get(url_codec.USER_DATASET_NAME):
    upload_view.render_active_dataset(session, dataset)
    st.subheader("Replace it", anchor=False)
elif session.upload_expired:
    st.info(page_shell.UPLOAD_EXPIRED_MESSAGE)
upload_view.render_upload_form(session)
