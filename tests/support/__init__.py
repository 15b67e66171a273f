"""What the tests share. Nothing here depends on a fixture."""
