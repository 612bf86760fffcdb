"""The entry point: render the navigation and the sidebar, and run a script in pages/."""

import streamlit as st

import pages.server.preload  # noqa: F401 (must precede the other project imports)
from pages.components import page_shell, sidebar
from pages.server import startup
from pages.state import session_state

startup.initialise_server()
# The browser would fetch a Material icon from Google, and an emoji needs no request.
st.set_page_config(page_icon="🔢", layout="wide")
page = page_shell.render_navigation()
session = session_state.get_session_state()
page_shell.route_request(session, page.url_path or "home")
if page.url_path != "learn":  # The lesson has its own controls.
    sidebar.render_sidebar(session)
with page_shell.display_errors():
    page.run()
startup.schedule_warm_up()
