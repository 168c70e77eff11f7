"""`fullpass-worker`: what a Flink task manager starts to run Python, in place of the `boot` of Beam's images."""

import argparse
import os
import signal
import traceback
from typing import NoReturn

from fullpass_common.files.temporary import use_own_folder
from fullpass_common.terminal import console


def main() -> NoReturn:
    parser = argparse.ArgumentParser("fullpass-worker", description="A Beam worker. Flink's task managers start it.")
    parser.add_argument("--id", required=True)
    parser.add_argument("--provision_endpoint", required=True)
    for name in ("control", "logging"):
        parser.add_argument(f"--{name}_endpoint", help="by default, what the provision service names")
    arguments, _ = parser.parse_known_args()
    console.tune_process()
    use_own_folder()
    signal.signal(signal.SIGTERM, lambda *_: console.leave(0))
    try:
        _work(arguments)
    except Exception:
        traceback.print_exc()
        console.leave(1)
    # A task's threads would otherwise go on after the task manager has gone.
    console.leave(0)


def _work(arguments: argparse.Namespace) -> None:
    import grpc
    from apache_beam.portability.api import beam_provision_api_pb2, beam_provision_api_pb2_grpc
    from apache_beam.runners.worker import sdk_worker_main
    from google.protobuf import json_format, text_format

    with grpc.insecure_channel(arguments.provision_endpoint) as channel:
        service = beam_provision_api_pb2_grpc.ProvisionServiceStub(channel)
        request = beam_provision_api_pb2.GetProvisionInfoRequest()
        info = service.GetProvisionInfo(request, metadata=[("worker_id", arguments.id)]).info
    os.environ["WORKER_ID"] = arguments.id
    os.environ["RUNNER_CAPABILITIES"] = " ".join(info.runner_capabilities)
    for name in ("control", "logging"):
        endpoint = getattr(info, f"{name}_endpoint")
        endpoint.url = endpoint.url or getattr(arguments, f"{name}_endpoint")
        os.environ[f"{name.upper()}_API_SERVICE_DESCRIPTOR"] = text_format.MessageToString(endpoint)
    # The options may hold a store's keys, so they stay out of the environment.
    settings = os.environ | {"PIPELINE_OPTIONS": json_format.MessageToJson(info.pipeline_options)}
    _, harness, _ = sdk_worker_main.create_harness(settings)
    harness.run()
