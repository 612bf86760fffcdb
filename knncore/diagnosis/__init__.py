"""Identify the program variant that produced a student's output. No student code is run."""
