# Build it from the repository's root: docker build -f examples/deploy/Dockerfile -t ferrule-agent .
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
# Add your model's extra, and in LIBRARIES what the model's code may import.
ARG EXTRAS=serve,postgres,openai,anthropic
ARG LIBRARIES=""
COPY . /src
RUN python3 -m venv /opt/ferrule && /opt/ferrule/bin/pip install --no-cache-dir "/src[${EXTRAS}]" ${LIBRARIES}

FROM ${BASE}
COPY --from=build /opt/ferrule /opt/ferrule
COPY examples/deploy/agent /agent
RUN install -d -o 10001 -g 10001 -m 700 /data
USER 10001:10001
WORKDIR /agent
# Without FERRULE_STORE, runs are kept in SQLite under /data.
ENV PATH=/opt/ferrule/bin:$PATH HOME=/data XDG_DATA_HOME=/data
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["ferrule"]
CMD ["serve", "--config", "agent.yaml", "--host", "0.0.0.0"]
