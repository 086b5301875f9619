"""How people sign in: through a service on the machine that they log in to, or in a browser."""
