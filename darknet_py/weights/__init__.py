"""`.weights` files as named arrays. Needs numpy only."""
