"""The `mlx-j2k` command."""
