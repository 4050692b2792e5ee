# The service, which makes its cells with bubblewrap inside its own container.
# Build from the top of the repository: docker build -f images/service.Dockerfile .
ARG BASE_IMAGE=python:3.13-slim
FROM ${BASE_IMAGE}

# Tools can read the fonts. WenQuanYi Micro Hei covers Chinese, Japanese and Korean.
ARG PACKAGES="bubblewrap libseccomp2 fonts-dejavu-core fonts-wqy-microhei"
RUN dpkg --status $PACKAGES > /dev/null 2>&1 || { apt-get update \
    && apt-get install --yes --no-install-recommends $PACKAGES \
    && rm -rf /var/lib/apt/lists/*; }

# Official images ship no bytecode, and nothing can add it once the root is read-only.
RUN python3 -c "import compileall, os, re; compileall.compile_dir(os.path.dirname(os.__file__), rx=re.compile('/(test|idlelib|site-packages)/'), quiet=2, workers=0)"

# The libraries get a layer of their own, so that a change to the source does not fetch them again.
# They include the `data` extra, which tools then import with no wait. Their own tests, which
# are large, get no bytecode.
ARG INSTALL="/opt/venv/bin/uv pip install --python /opt/venv --no-cache"
ARG COMPILE="import compileall, re; compileall.compile_dir('/opt/venv/lib', rx=re.compile('/tests/'), quiet=2, workers=0)"
COPY pyproject.toml .ci/constraints.txt /src/
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --constraint /src/constraints.txt uv \
    && $INSTALL --requirements /src/pyproject.toml --extra data --constraints /src/constraints.txt \
    && python3 -c "$COMPILE"
COPY . /src
RUN $INSTALL --no-deps /src \
    && python3 -c "$COMPILE" \
    && install /src/images/toolcell.sh /usr/local/bin/toolcell \
    && useradd --uid 10001 --home-dir /data toolcell \
    && install --directory --owner toolcell /data

USER 10001
ENV TOOLCELL_DATA=/data
EXPOSE 8750
HEALTHCHECK --interval=5s --start-period=120s \
    CMD ["python3", "-I", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8750); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["toolcell"]
CMD ["serve", "--jail", "bubblewrap", "--host", "0.0.0.0", "--port", "8750"]
