# From the repository's root: docker build -f deploy/Dockerfile -t playhead .
FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/playhead \
    && /opt/playhead/bin/pip install --no-cache-dir "/source[postgres,s3,rabbitmq,otel,uvloop]"

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home playhead \
    && install -d -o playhead -m 700 /data /data/.playhead
COPY --from=build /opt/playhead /opt/playhead
ENV PATH=/opt/playhead/bin:$PATH
USER 10001
# playhead.toml and prompts/ go here. Give .playhead a volume: calls wait in it during an outage.
WORKDIR /data
EXPOSE 8642
ENTRYPOINT ["playhead"]
CMD ["serve", "--host", "0.0.0.0"]
