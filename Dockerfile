# Both stages need the same Python: the virtual environment links to it.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /src
RUN python -m venv --without-pip /opt/cachesvc
COPY requirements.txt ./
# cachesvc never imports the kubernetes package's asyncio client, which is nearly a third of the whole.
RUN pip --python /opt/cachesvc/bin/python install --no-cache-dir --no-compile --no-deps \
        --only-binary :all: --requirement requirements.txt \
    && rm -rf /opt/cachesvc/lib/python*/site-packages/kubernetes/aio
COPY pyproject.toml README.md ./
COPY cachesvc cachesvc
# Bytecode that is checked by no timestamp stays valid whatever a builder does to file times.
RUN pip --python /opt/cachesvc/bin/python install --no-cache-dir --no-compile --no-deps . \
    && pip --python /opt/cachesvc/bin/python check \
    && python -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/cachesvc/lib

FROM ${BASE}
COPY --from=build /opt/cachesvc /opt/cachesvc
ENV PATH=/opt/cachesvc/bin:$PATH
# The base image has no bytecode for the standard library, and a read-only root can gain none later.
# Importing the commands, and what they load late or in a child process, writes it for just the modules in use.
RUN python -c "import cachesvc.cli.main, cachesvc.cli.commands.serve, cachesvc.cli.commands.wait" \
    && python -c "import cachesvc.incluster.issuer, cachesvc.server.admin.routes, kubernetes.config"
# Numeric, so that the kubelet can verify runAsNonRoot. Any other user works too.
USER 65532:65532
ENTRYPOINT ["cachesvc"]
CMD ["serve"]
