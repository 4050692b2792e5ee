# What `make arm64` runs: the tests that depend most on the processor or the kernel. Emulation is
# slow, so each cell that they start adds about two seconds.
snapshots="byte_for_byte or only_memory or kernel_s_state or (at_load_time and (shared or wipes))"
snapshots="$snapshots or entropy_and_clocks or clock_in_seconds or copies_would_share"
warden="call-ctypes or harmless_probe or probed_file or standard_library_works or files_read_are"
warden="$warden or (has_the_line and loop) or (hog and (allocation or forks or children))"

uname -srm
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest --quiet --color=no --tb=short --noconftest \
    -o addopts=--import-mode=importlib -p no:cacheprovider -p pytest_timeout \
    -p support.jail_fixtures -p support.emulated -p support.skips --fail-on-skip \
    -k "($snapshots or $warden or apparmor) and not docker and not pandas" \
    tests/jail/snapshots tests/platforms/apparmor_checks.py \
    tests/jail/warden/test_attempts.py tests/jail/warden/test_files.py \
    tests/jail/warden/test_last_line.py tests/jail/warden/test_limits.py \
    tests/jail/warden/test_ordinary_code.py
