"""The words of the protocol as types: plans, states, messages, events and the seams."""
