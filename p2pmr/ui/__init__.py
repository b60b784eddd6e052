"""The dashboard: a page in `static`, and the JSON that it asks for. It uses the public client and handle."""
