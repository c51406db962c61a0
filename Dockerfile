FROM python:3.13-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY pyproject.toml uv.lock README.md LICENSE ./
COPY .packaging .packaging
COPY jc_pipeline jc_pipeline
RUN UV_PROJECT_ENVIRONMENT=/opt/jcp uv sync --locked --no-dev --no-editable --extra celery

FROM python:3.13-slim
RUN useradd --create-home --uid 1000 jcp && install -d -o jcp -g jcp -m 700 /data
COPY --from=build /opt/jcp /opt/jcp
ENV PATH=/opt/jcp/bin:$PATH JCP_STUDY=/data/study HF_HOME=/data/models
USER jcp
WORKDIR /data
VOLUME /data
ENTRYPOINT ["jcp"]
CMD ["--help"]
