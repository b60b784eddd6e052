"""Commands that go on after the query that started them, and what a peer keeps of them."""
