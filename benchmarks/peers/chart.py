"""A minimal page with one control and one Plotly chart."""

import plotly.graph_objects as go
import streamlit as st

st.title("Chart")
k = st.slider("k", 1, 100, 3)
st.plotly_chart(go.Figure(go.Scatter(y=[n % k for n in range(100)])), key="chart")
