"""The pure half of Veilsum: what validators and the audit must compute alike. No I/O, clock or torch."""
