"""Each trained token's log-probability, as fast as the device allows. `choice` decides what runs."""
