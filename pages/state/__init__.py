"""One user's state: in the session, in the URL and in the browser's storage."""
