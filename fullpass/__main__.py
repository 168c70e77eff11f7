"""The entry point of the `fullpass` command, and of `python -m fullpass`."""

from typing import NoReturn

from fullpass_common import packages


def main() -> NoReturn:
    packages.put_first()
    from fullpass import cli
    from fullpass_common.terminal import console

    console.run_process(cli.run)


if __name__ == "__main__":
    main()
