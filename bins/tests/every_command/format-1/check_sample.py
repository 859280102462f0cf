"""The check that recipe.toml names."""


def check(arguments: object, device: str) -> int:
    return 0
