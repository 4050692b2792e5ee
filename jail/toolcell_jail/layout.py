"""Where things are inside a cell, under every launcher."""

NOBODY = 65534  # the user and group of a cell that would otherwise run as root

PACKAGE_PARENT = "/opt/toolcell"  # holds toolcell_jail
ENVIRONMENT = "/opt/environment"  # the tool's declared dependencies, first on sys.path
LIBRARIES = "/opt/libraries"  # numbered folders that stand in for the interpreter's site-packages

TOOL = "/tool"
INPUTS = "/inputs"
READ_ONLY = (TOOL, INPUTS)  # the warden writes here, and the tool only reads

WORK = "/work"
HOME = "/home/tool"  # where libraries put their caches
KEPT = (WORK, "/mnt/data", "/tmp")  # files left here are the call's output
SCRATCH = (*KEPT, HOME, "/dev/shm")
