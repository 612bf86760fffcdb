"""A minimal page, as the baseline for start-up time."""

import streamlit as st

st.title("Empty")
