"""The privacy lab: attacks on a simulated run, with what each seat really holds."""
