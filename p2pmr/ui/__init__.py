"""The dashboard: a page in `static`, and the JSON that it asks for. It calls what users call."""
