"""Stands in for the Dataflow service on loopback. Run as a script, it is a worker that runs a staged pipeline."""

import contextlib
import http.server
import json
import sys
import threading
import traceback

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_runner_api_pb2 as model
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from fullpass_common.files import storage


class Job:
    def __init__(self, request):
        self.request, self.state, self.errors = request, "PENDING", []
        self.refusals = 0  # how many of the next requests for its state are over the quota
        self.options = request["environment"]["sdkPipelineOptions"]["options"]
        self.graph = storage.read_bytes(self.options["pipelineUrl"])

    def staged(self):
        """By name, the files that the graph tells a worker to fetch."""
        (environment,) = model.Pipeline.FromString(self.graph).components.environments.values()
        return {
            model.ArtifactStagingToRolePayload.FromString(file.role_payload).staged_name: storage.read_bytes(
                model.ArtifactUrlPayload.FromString(file.type_payload).url
            )
            for file in environment.dependencies
        }


@contextlib.contextmanager
def dataflow_service(work):
    """Gives its address and the jobs that it gets. `work` runs a job, and may set the state that it ends in."""
    jobs = []

    def run(job):
        job.state = "RUNNING"
        try:
            job.state = work(job) or "DONE"
        except Exception:
            job.errors, job.state = (
                ["Workflow failed. A work item was attempted 4 times.", traceback.format_exc()],
                "FAILED",
            )

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if "/projects/forbidden/" in self.path:
                return self.reply({"error": {"code": 403, "message": "Permission 'dataflow.jobs.create' denied"}}, 403)
            jobs.append(job := Job(request))
            job.path = self.path.partition("?")[0]
            threading.Thread(target=run, args=[job], daemon=True).start()
            return self.reply({"id": str(len(jobs) - 1), "currentState": "JOB_STATE_PENDING"})

        def do_GET(self):
            number, _, detail = self.path.partition("?")[0].partition("/jobs/")[2].partition("/")
            job = jobs[int(number)]
            if self.command == "PUT":
                self.rfile.read(int(self.headers["Content-Length"]))
                job.was_cancelled = True
            elif job.refusals:
                job.refusals -= 1
                return self.reply({"error": {"code": 429, "message": "Quota exceeded"}}, 429)
            messages = [{"messageText": text, "messageImportance": "JOB_MESSAGE_ERROR"} for text in job.errors]
            return self.reply(
                {"jobMessages": messages} if detail else {"id": number, "currentState": f"JOB_STATE_{job.state}"}
            )

        do_PUT = do_GET

        def reply(self, content, status=200):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://localhost:{server.server_port}", jobs
        finally:
            server.shutdown()


def run_graph(graph):
    pipeline = model.Pipeline.FromString(graph)
    for environment in pipeline.components.environments.values():
        environment.CopyFrom(model.Environment(urn=python_urns.EMBEDDED_PYTHON, capabilities=environment.capabilities))
    FnApiRunner().run_via_runner_api(pipeline, PipelineOptions([])).wait_until_finish()


if __name__ == "__main__":
    assert storage.__file__.startswith(sys.prefix), "fullpass was not imported from the staged package"
    run_graph(storage.read_bytes(sys.argv[1]))
