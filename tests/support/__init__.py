"""What the tests share: a scripted provider, a user's project, and replies in each API's shape."""
