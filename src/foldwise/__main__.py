"""The entry point of the `foldwise` command. It imports nothing before it can catch KeyboardInterrupt."""


def main() -> None:
    """Run the command line."""
    try:
        from foldwise.cli.process import run_program
    except KeyboardInterrupt:
        raise SystemExit(130) from None  # 128 + SIGINT
    run_program()


if __name__ == "__main__":
    main()
