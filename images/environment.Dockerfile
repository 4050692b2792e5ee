# A cell's image with packages added. The service builds it when a tool first needs them.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}

COPY root /
# -I and -S keep the packages and their .pth files off the import path, so none of their code runs.
# A package is compiled already if it came with the base, or if the service's Python is this one.
# A file that does not compile is passed over: wheels often carry templates named *.py.
RUN ["python3", "-I", "-S", "-c", "import compileall, pathlib, re; top = pathlib.Path('/opt/environment'); how = dict(rx=re.compile('/tests/'), quiet=2, invalidation_mode=compileall.py_compile.PycInvalidationMode.UNCHECKED_HASH); compileall.compile_dir(top, maxlevels=0, **how); [compileall.compile_dir(each, workers=0, **how) for each in top.glob('*/') if any(each.rglob('*.py')) and not any(each.rglob('__pycache__'))]"]
