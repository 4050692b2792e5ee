"""Where things are inside a cell, under every launcher."""

NOBODY = 65534  # the user and group of a cell that would otherwise run as root

PACKAGE_PARENT = "/opt/toolcell"  # holds toolcell_jail
ENVIRONMENT = "/opt/environment"  # the tool's declared dependencies, first on sys.path
LIBRARIES = "/opt/libraries"  # numbered folders that stand in for the interpreter's site-packages
CPU_INFO = "/opt/cpuinfo"  # what a tool gets for /proc/cpuinfo
FONTS = ("/usr/share/fonts", "/usr/local/share/fonts")

TOOL = "/tool"
INPUTS = "/inputs"
FOLDER = "/mnt/data"  # a run's working directory, with its caller's files; empty for other calls
GIVEN = (FOLDER, INPUTS, TOOL)  # the call's own copies of the files that it was given

WORK = "/work"
HOME = "/home/tool"
HOMES = (HOME, "/home/user")
SPILL = "/tmp"  # where the guest writes the files of datasets
SHARED_MEMORY = "/dev/shm"
# Besides the usual places, those that models have learned from other sandboxes.
EMPTY_AT_START = (WORK, "/mnt/user-data/outputs", "/tmp", *HOMES, SHARED_MEMORY)
# All that a call may write; each is a mount of its own. Outputs are named in this order.
SCRATCH = (WORK, FOLDER, *EMPTY_AT_START[1:], INPUTS, TOOL)
