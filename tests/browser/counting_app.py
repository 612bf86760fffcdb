"""The app with a short upload TTL. /?count shows how many datasets the server holds."""

import runpy

import streamlit as st

from pages.server import budget, upload_store
from tests.harness import ROOT

upload_store.UPLOAD_TTL_SECONDS = 6
if "count" in st.query_params:
    st.title(str(len(budget.MEMORY_BUDGET._datasets)))
else:
    runpy.run_path(str(ROOT / "app.py"))
