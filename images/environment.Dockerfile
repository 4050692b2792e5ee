# A cell's image with one environment added. The service builds it when a tool first needs it.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}

COPY root /
# -I and -S keep the packages and their .pth files off the import path, so none of their code runs.
# The service has compiled them already, if its Python is the same as this one.
# A file that does not compile is passed over: wheels often carry templates named *.py.
RUN ["python3", "-I", "-S", "-c", "import compileall, pathlib, re; any(pathlib.Path('/opt/environment').rglob('__pycache__')) or compileall.compile_dir('/opt/environment', rx=re.compile('/tests/'), quiet=2, workers=0, invalidation_mode=compileall.py_compile.PycInvalidationMode.UNCHECKED_HASH)"]
