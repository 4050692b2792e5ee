"""A pytest plugin for the emulated machine: property tests run only their written examples."""

from hypothesis import Phase, settings

settings.register_profile("emulated", phases=[Phase.explicit])
settings.load_profile("emulated")
