"""Find the credentials in an exchange, and mask them before it is stored."""
