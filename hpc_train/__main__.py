"""`python -m hpc_train`, the same program as `hpc-train`."""

from hpc_train.cli.main import main

if __name__ == "__main__":
    main()
