"""Who may do what: the pool's authority, the credentials that it issues, and the roles in them."""
