"""The boundary: the only code that knows whether an array is concrete. It checks, centres, pads and warns."""
