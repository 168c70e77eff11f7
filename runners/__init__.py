"""Where a pipeline runs: in this process, on Flink or on Dataflow."""

__all__: list[str] = []
