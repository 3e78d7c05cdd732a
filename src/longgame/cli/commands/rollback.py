from longgame.cli.commands.promote import StoreOption


def command(store: StoreOption) -> None:
    """End the canary, or with none, go back to the model before the present one."""
    from longgame.live import rollback

    print(f"The store now serves the model {rollback(store)} to everyone")
