# The image of Dataflow's workers. It also trains: docker run --entrypoint fullpass IMAGE train gs://BUCKET/DIR
# Both versions must be those of the machine that submits, so they have no default. docs/scale/dataflow.md has the command.
ARG PYTHON
ARG BEAM
FROM apache/beam_python${PYTHON}_sdk:${BEAM}

# Into the image's own Python, since workers do not see a virtual environment. Its entry point, Beam's `boot`, stays.
COPY pyproject.toml constraints.txt README.md LICENSE /src/fullpass/
COPY etl /src/fullpass/etl
COPY fullpass /src/fullpass/fullpass
COPY fullpass_common /src/fullpass/fullpass_common
COPY runners /src/fullpass/runners
COPY trainer /src/fullpass/trainer
COPY transforms /src/fullpass/transforms
# The pins go with one version of Beam. With another, only Beam is pinned, so that the image's own stays.
ARG BEAM
RUN pins=/src/fullpass/constraints.txt \
    && { grep -qxF "apache-beam==$BEAM" $pins || echo "apache-beam==$BEAM" > $pins; } \
    && pip install --no-cache-dir -c $pins "/src/fullpass[gcp,aws]" \
    && rm -r /src/fullpass

# For training on GPUs, build with --build-arg GPU=1.
ARG GPU=
RUN if [ -n "$GPU" ]; then pip install --no-cache-dir "tensorflow[and-cuda]==$(pip show tensorflow | sed -n 's/^Version: //p')"; fi
